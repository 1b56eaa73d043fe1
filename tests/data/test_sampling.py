import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from affine import Affine
from torch.utils.data import DataLoader

from tests.making import (
    EXACT,
    MAPPED,
    MISSING,
    PLACE,
    SIZE,
    burnt,
    config,
    export,
    module,
    on_grid,
    picture,
    raster,
    torchgeo,
    town,
    vector,
)


def numbered(name='image.tif', shape=(SIZE, SIZE), transform=PLACE):
    """An image in which each pixel's value names it."""
    return raster(name, np.arange(np.prod(shape), dtype='f4').reshape(1, *shape), transform)


def seen(loader):
    return np.concatenate([batch['image'][:, 0][batch['mask_valid']].numpy() for batch in loader])


@pytest.mark.parametrize('views', [1, 2])
def test_each_pixel_is_in_training_or_once_in_validation(views):
    images = [numbered(f'{n}.tif') for n in range(views)]
    data = module(images=images, labels=vector('a.gpkg'), val_fraction=0.2, length=1500, **EXACT)
    training, validation = set(seen(data.train_dataloader())), seen(data.val_dataloader())
    assert len(set(validation)) == len(validation) == pytest.approx(0.2 * SIZE**2, rel=0.15)
    assert training == set(range(SIZE**2)) - set(validation)
    assert {0, 1} <= {int(v) for batch in data.val_dataloader() for v in batch['mask'].unique()}


def test_training_leaves_out_the_ground_of_val_images():
    val = raster('val.tif', np.zeros((1, SIZE, 40), 'f4'), PLACE @ Affine.translation(56, 0))
    data = module(images=numbered(), labels=vector('a.gpkg'), val_images=val, length=300, **EXACT)
    assert set(seen(data.train_dataloader()) % SIZE) == set(range(56))


def test_patches_depend_on_seed_and_epoch_alone():
    def patches(seed, epoch):
        sampler = module(**files, seed=seed).train_sampler
        np.random.seed(None)
        sampler.set_epoch(epoch)
        return list(sampler)

    files = town()
    assert patches(0, 3) == patches(0, 3)
    assert patches(0, 4) != patches(0, 3) != patches(1, 3)


@pytest.mark.parametrize(('augment', 'count'), [('flips+turns', 8), ('flips', 4), ('none', 1)])
def test_orientations_move_image_and_masks_together(augment, count):
    complete = vector('complete.gpkg')
    data = module(
        images=numbered(),
        labels=vector('a.gpkg'),
        complete_areas=complete,
        augment=augment,
        length=100,
    )
    steps = set()
    for batch in data.train_dataloader():
        pixels = batch['image'][:, 0].long()
        np.testing.assert_array_equal(batch['mask'], burnt(MAPPED).ravel()[pixels])
        np.testing.assert_array_equal(batch['mask_fixed'], batch['mask'] == 1)
        steps |= {(int(p[0, 1] - p[0, 0]), int(p[1, 0] - p[0, 0])) for p in pixels}
    assert len(steps) == count


def sparse_town():
    corners = np.random.default_rng(0).integers(0, 760, (30, 2))
    houses = [shapely.box(x, y, x + 10, y + 10) for x, y in corners]
    assert burnt(houses, (768, 768)).mean() == pytest.approx(0.005, abs=2e-4)
    return {
        'images': raster('a.tif', picture(houses, (768, 768))),
        'labels': vector('a.gpkg', houses),
    }


def test_rare_objects_are_sought_out_and_learnt():
    files = sparse_town()
    loader = module(**files, length=400).train_dataloader()
    assert (
        torch.cat([(batch['mask'] == 1).flatten(1).any(1) for batch in loader]).float().mean()
        > 0.35
    )
    torchgeo(
        'fit', *config(files | {'length': 200}, {'trigger': 'never', 'lr': 0.01, 'num_filters': 8})
    )
    metrics = pd.read_csv('run/version_0/metrics.csv')
    assert metrics['val_OverallJaccardIndex'].dropna().iloc[-1] > 0.8


def test_complete_areas_hold_validation_and_get_no_additions():
    files = town() | {'complete_areas': vector('complete.gpkg', [shapely.box(0, 0, 48, 96)])}
    for batch in module(**files, val_fraction=0.1).val_dataloader():
        assert batch['mask_fixed'][batch['mask_valid']].all()
    np.testing.assert_array_equal(on_grid(export(files)), burnt(MISSING) * (np.arange(SIZE) >= 48))


@pytest.mark.parametrize('start', ['fork', 'spawn'])
def test_workers(start, monkeypatch):
    monkeypatch.setattr('torchgeo_aio2.sources.labelled.CACHE_BYTES', 0)
    data = module(**town(), val_fraction=0.1)
    alone = list(data.train_dataloader())
    loader = DataLoader(
        data.train_dataset,
        4,
        sampler=data.train_sampler,
        num_workers=2,
        multiprocessing_context=start,
    )
    torch.testing.assert_close(list(loader), alone)


def test_plot_has_four_panels():
    data = module(**town())
    sample = data.train_dataset[0, (0, 0, 32, 32)]
    figure = data.plot(sample | {'additions': sample['mask'], 'prediction': sample['mask']})
    assert [axes.get_title() for axes in figure.axes] == [
        'Image',
        'Given labels',
        'Additions',
        'Prediction',
    ]


def test_sampling_objects_shows_more_of_them_and_some_close_up():
    houses = [
        shapely.box(x, y, x + 12, y + 12) for x in range(40, 600, 64) for y in range(40, 600, 64)
    ]
    image = raster('a.tif', picture(houses, (640, 640)))

    def drawn(**settings):
        data = module(images=image, labels=vector('a.gpkg', houses), length=500, **settings)
        patches = list(data.train_sampler)
        shown = [bool((data.train_dataset[patch]['mask'] == 1).any()) for patch in patches]
        return np.array(shown), np.array(
            [patch.warp.zoom if patch.warp else 1 for patch in patches]
        )

    even, usual = drawn()
    shown, zooms = drawn(sampling='objects')
    assert shown.mean() > even.mean() + 0.1
    close = zooms < usual.min() - 0.01
    assert close.mean() == pytest.approx(0.25, abs=0.05) and 1 / 4.5 < zooms.min() < 1 / 4
    assert shown[zooms < 0.4].mean() > 0.4
    assert (drawn(sampling='objects', augment='flips')[1] == 1).all()


def test_a_close_up_keeps_its_labels_on_the_image():
    files = {'images': raster('a.tif', np.mgrid[:SIZE, :SIZE].astype('f4'))}
    data = module(**files, labels=vector('a.gpkg'), sampling='objects', length=200)
    samples = [data.train_dataset[patch] for patch in data.train_sampler if patch.warp.zoom < 0.7]
    assert len(samples) > 20
    for sample in (sample for sample in samples if sample['mask_valid'].all()):
        rows, columns = sample['image'].round().long()
        assert (burnt(MAPPED)[rows, columns] == sample['mask'].numpy()).mean() > 0.99
