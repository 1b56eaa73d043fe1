import numpy as np
import pytest
import torch

from tests.data.test_sampling import numbered
from tests.making import (
    MAPPED,
    SIZE,
    Perfect,
    burnt,
    config,
    module,
    picture,
    raster,
    torchgeo,
    town,
    vector,
)


@pytest.mark.parametrize('patch', [32, (24, 40)])
def test_any_angle_and_scale_moves_image_and_masks_together(patch):
    """The bands hold each pixel's column and row, which interpolation keeps true."""
    files = {'images': raster('a.tif', np.mgrid[:SIZE, :SIZE].astype('f4'))}
    files |= {'labels': vector('a.gpkg'), 'complete_areas': vector('complete.gpkg')}
    data = module(**files, patch_size=patch, length=600)
    angles, zooms, mirrored, reached = [], [], set(), np.zeros((SIZE, SIZE), bool)
    for sample in map(data.train_dataset.__getitem__, data.train_sampler):
        image, mask, valid = (sample[name].numpy() for name in ('image', 'mask', 'mask_valid'))
        np.testing.assert_array_equal(mask == 255, ~valid)
        np.testing.assert_array_equal(sample['mask_fixed'], mask == 1)
        if valid.all():
            rows, columns = image[:, 2:-2, 2:-2].round().astype(int)
            assert (burnt(MAPPED)[rows, columns] == mask[2:-2, 2:-2]).mean() > 0.995
        steps = np.array([np.median(np.diff(image[:, 8:-8, 8:-8], axis=a), (1, 2)) for a in (1, 2)])
        if valid[7:-7, 7:-7].all():
            assert steps[0] @ steps[1] == pytest.approx(0, abs=1e-3)  # No shear.
            angles.append(np.arctan2(*steps[0])), zooms.append(np.hypot(*steps[0]))
            mirrored.add(np.linalg.det(steps) > 0)
        reached[tuple(image[:, valid].round().astype(int))] = True
    assert np.histogram(angles, 12)[0].min() > 10 and mirrored == {True, False}
    assert 0.74 < min(zooms) < 0.76 and 1.32 < max(zooms) < 1.35
    assert reached.mean() > 0.995


def test_turned_patches_show_nothing_of_held_out_ground():
    data = module(images=numbered(), labels=vector('a.gpkg'), val_fraction=0.2)
    pixels = np.ones((1, SIZE, SIZE), 'f4')
    for block in data.split.validation:
        pixels[block.box.within(data.training_imagery.mosaics[0].box)] = 1000
    data = module(images=raster('b.tif', pixels), labels='a.gpkg', val_fraction=0.2, length=400)
    assert max(batch['image'].max() for batch in data.train_dataloader()) == pytest.approx(1)
    assert max(batch['image'].max() for batch in data.val_dataloader()) == 1000


class Watched(Perfect):
    views: list

    def correct(self, x, logits, labels, batch):
        assert torch.equal(x, self.inputs(batch))
        Watched.views.append(torch.allclose(logits, self.model(x)))
        return super().correct(x, logits, labels, batch)


@pytest.mark.parametrize(
    ('augment', 'dtype', 'bands', 'same'),
    [
        ('full', 'u1', 3, False),
        ('full', 'u2', 1, False),
        ('full', 'u2', 5, True),
        ('flips', 'u1', 3, True),
    ],
)
def test_only_the_student_sees_other_colours(augment, dtype, bands, same):
    Watched.views = []
    data = town() | {'images': raster('a.tif', picture(bands=bands).astype(dtype))}
    arguments = config(data | {'augment': augment}, {'trigger': 0}, task=f'{__name__}.Watched')
    torchgeo('fit', *arguments)
    assert Watched.views == [same] * 4
