"""Pixel pseudo-labels from image tags, through class activation maps."""

import torch
from torch import Tensor

from ...tuning import TAG_BACKGROUND, TAG_OBJECT


def activation_labels(maps: Tensor, tags: Tensor, background_class: int = 0) -> Tensor:
    """Turn activation maps, ``(B, C, h, w)``, into labels, ``(B, h, w)``, with 255 for unsure.

    Args:
        maps: A classifier's score for each class at each position.
        tags: ``(B, C)``: 1 for a class that is in the image, 0 for one that is not, and -1
            throughout for an image with no tags.
        background_class: The label where no tagged class is active.
    """
    maps = maps.float().relu() * (tags > 0)[..., None, None]
    maps[:, background_class] = 0
    peaks = maps.amax((2, 3), keepdim=True)
    strength, labels = (maps / peaks.clamp_min(1e-6)).max(1)
    labels = labels.masked_fill(strength <= TAG_OBJECT, 255).masked_fill(
        strength < TAG_BACKGROUND, background_class
    )
    unseen = (tags > 0) & (peaks[..., 0, 0] == 0)  # Tagged, but the classifier cannot place it.
    unseen[:, background_class] = False
    unknown = (unseen | (tags < 0)).any(1)
    return torch.where(unknown[:, None, None], 255, labels)
