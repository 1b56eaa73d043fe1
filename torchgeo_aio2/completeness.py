"""The estimate of label completeness, shared by training and the report."""

from typing import Any


def labelled_share(labelled: Any, unlabelled: Any) -> Any:
    """Estimate the share of a class that the labels hold.

    A network finds unlabelled objects about as well as labelled ones, so the labelled share of what
    it finds is that of all. The counts may be numbers, arrays or tensors.

    Args:
        labelled: The pixels predicted as the class that are labelled as it.
        unlabelled: The pixels predicted as the class where it could be added.
    """
    return labelled / (labelled + unlabelled)
