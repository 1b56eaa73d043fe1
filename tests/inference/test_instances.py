"""One polygon for each object, and exports on a new area."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
import torch
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import features
from scipy import ndimage
from shapely import box
from shapely.affinity import rotate
from torchgeo.tasks import SemanticSegmentation

from tests.making import (
    HOUSES,
    MAPPED,
    PLACE,
    aio2,
    burnt,
    config,
    export,
    frame,
    last_checkpoint,
    picture,
    raster,
    saved,
    searched,
    torchgeo,
    town,
    vector,
)
from torchgeo_aio2 import AIO2Segmentation, Predictor, SceneDataModule
from torchgeo_aio2.data.profile import DataProfile
from torchgeo_aio2.inference import windows
from torchgeo_aio2.inference.candidates import PolygonOptions
from torchgeo_aio2.methods.aio2 import CorrectionRule
from torchgeo_aio2.methods.instances import beside_change, outline_loss
from torchgeo_aio2.review.measures import measure

SHAPE = (110, 130)
TERRACE = [box(x, y, x + 20, y + 24) for x in range(15, 115, 20) for y in (20, 62)]
TERRACE = [rotate(house, 12, (65, 55)) for house in TERRACE]


class Bands:
    """Reads the probability of an object from the first band, and of an outline from the second."""

    classes, instance_classes, profile = 'ab', (1,), DataProfile()
    device = torch.device('cpu')

    def with_outline(self, image, valid):
        return torch.cat([1 - image[:, :1], image[:, :2]], 1)


def evidence(shapes):
    ids = features.rasterize(zip(shapes, range(1, 99), strict=False), SHAPE, dtype='int32')
    outline = ndimage.binary_dilation(beside_change(torch.from_numpy(ids)))
    return (0.01 + 0.98 * np.stack([ids > 0, outline])).astype('f4')


def search(images, labels, **options):
    inputs = SceneDataModule(images, labels).export_inputs()
    window, rule = windows.SlidingWindow(Bands(), (32, 32)), CorrectionRule([1], 0)
    return searched(window, rule, PolygonOptions(**options), inputs)


@pytest.mark.parametrize('files', ['one', 'adjoining', 'off the grid', 'overlapping', 'mask'])
def test_a_terrace_is_parted_into_houses(monkeypatch, files):
    monkeypatch.setattr(windows, 'BLOCK', 24)
    image, mapped = evidence(TERRACE), TERRACE[:1]
    cuts = {'one': [], 'mask': [], 'overlapping': [80, 50]}.get(files, [64, 64])
    raster('images/a.tif', image[..., : cuts[0]] if cuts else image)
    if cuts:
        x = cuts[1] + 0.3 * (files != 'adjoining')
        raster('images/b.tif', image[..., cuts[1] :], PLACE @ Affine.translation(x, 0))
    labels = raster('m.tif', burnt(mapped, SHAPE)) if files == 'mask' else vector('a.gpkg', mapped)
    found = search('images', labels)
    measures = measure(found, frame(TERRACE[1:]), frame(mapped), True)
    assert [measures[name] for name in ('object_f1', 'vertices', 'overlaps')] == [1, 4, 0]
    assert set(found['flags'].dropna()) == {'touches'}
    rows = found.buffer(1e-4).union_all()  # The shared walls leave no gap.
    assert [len(row.interiors) for row in rows.geoms] == [0, 0]


def test_fragments_and_strips_go():
    house, strip, speck = box(60, 60, 84, 84), box(34, 10, 41, 34), box(100, 20, 106, 26)
    mapped = box(10, 10, 34, 34)
    image = evidence([house, mapped | strip, speck])
    image[1, 62:82, 70:72] = 0.55  # A ridge, which is no wall.
    image[0] = np.where(burnt([strip, speck], SHAPE), 0.7, image[0])
    (found,) = search(raster('a.tif', image), vector('a.gpkg', [mapped])).geometry
    assert found.symmetric_difference(frame([house]).geometry[0]).area < 0.01


@settings(max_examples=10)
@given(
    seed=st.integers(0, 10**6),
    block=st.sampled_from([25, 40, 64]),
    outline=st.sampled_from(['square', 'smooth', 'pixels']),
)
def test_outlines_are_valid_disjoint_and_independent_of_the_blocks(
    monkeypatch, seed, block, outline
):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 110, (30, 2))
    shapes = [rotate(box(*xy, *xy + rng.uniform(9, 30, 2)), rng.uniform(90, 120)) for xy in corners]
    noise = ndimage.gaussian_filter(rng.normal(size=(3, *SHAPE)), (0, 3, 3))
    image = (evidence(shapes) + 2 * noise[:2]).clip(0, 1).astype('f4')
    valid = (noise[2] < 0.2) & (rng.random(SHAPE) > 0.002)
    files = raster(f'{seed}.tif', image, valid=valid), vector(f'{seed}.gpkg', shapes[-6:])
    results = []
    for side in (1024, block):
        monkeypatch.setattr(windows, 'BLOCK', side // 2)
        results.append(search(*files, outline=outline))
    whole, blocked = (rows.geometry.to_numpy() for rows in results)
    assert len(whole) == len(blocked) > 3 and shapely.is_valid(whole).all()
    assert shapely.hausdorff_distance(whole, blocked).max() < 1e-4
    np.testing.assert_allclose(*(rows['score'] for rows in results), atol=2e-6)
    mapped = frame(shapes[-6:]).union_all()
    covered = shapely.union_all(whole).difference(mapped).area
    assert covered == pytest.approx(shapely.area(whole).sum(), abs=1e-4)


def test_missing_objects_teach_no_outline():
    labels = torch.from_numpy(burnt([box(4, 4, 20, 14)]))[None]
    ids = labels * (1 + (torch.arange(96) >= 12))
    logits = torch.zeros(1, 1, 96, 96, requires_grad=True)
    outline_loss(logits, labels, ids, [1]).backward()
    wanted = -logits.grad[0, 0].sign()
    assert wanted[9, :24].tolist() == [0] * 2 + ([1] * 4 + [-1] * 4) * 2 + [1] * 4 + [0] * 2
    assert not wanted[16:].any()


def test_the_default_network_learns_to_part_neighbours():
    pairs = [box(x, y, x + 14, y + 16) for y in range(6, 190, 24) for x in range(6, 190, 38)]
    shapes = [*pairs, *(shapely.affinity.translate(house, 14) for house in pairs)]
    image = picture(shapes, (200, 200))
    image[0] -= 120 * burnt(pairs, (200, 200))
    mapped, missing = shapes[:25] + shapes[40:65], shapes[25:40] + shapes[65:]
    files = raster('a.tif', image), vector('a.gpkg', mapped)
    sizes = '--data.resolution=null', '--data.batch_size=4', '--trainer.max_epochs=6'
    aio2('repair', *files, *sizes, '--trainer.accelerator=cpu')
    found = geopandas.read_file('runs/repair/review/corrections.gpkg', layer='additions')
    assert measure(found, frame(missing), frame(mapped), True)['object_f1'] > 0.9
    assert 'instances:\n    - 1' in Path('runs/repair/config.yaml').read_text()


def test_the_outline_output_belongs_to_its_checkpoint():
    torchgeo('fit', *config(model={'instances': True}))
    path, image = last_checkpoint(), torch.from_numpy(picture())[None].float()
    predictor = Predictor.from_checkpoint(path)
    assert predictor.channels == {'classes': 1, 'outline': 1} and predictor(image).shape[1] == 2
    with pytest.raises(ValueError, match='instances=False, but the checkpoint'):
        torchgeo('validate', *config(model={'instances': False}), '--ckpt_path', path)

    task = AIO2Segmentation.load_from_checkpoint(path).eval()
    task.save_network('plain.ckpt')
    stock = SemanticSegmentation.load_from_checkpoint('plain.ckpt').eval()
    torch.testing.assert_close(stock(task.normalise(image)), task(image))

    for weights, instances in ((path, False), ('plain.ckpt', True)):
        model = {'weights': str(weights), 'instances': instances, 'lr': 1e-12}
        torchgeo('fit', *config(model=model))
        head = saved()['state_dict']['model.last.weight']
        torch.testing.assert_close(head[:1], stock.model.last.weight)


def test_a_network_with_no_outline_output_is_refused():
    with pytest.raises(ValueError, match='`instances: false`'):
        export(model={'instances': True})


@pytest.mark.parametrize('labels', ['none', 'one class', 'elsewhere'])
def test_a_new_area_needs_no_map(labels, caplog):
    kinds = {'class_field': 'kind', 'labels': vector('a.gpkg', kind=['house', 'shed'] * 4)}
    export(
        town() | kinds | {'area': vector('area.gpkg', [box(0, 0, 96, 96)])},
        {},
        {'task': 'multiclass'},
    )
    place = PLACE @ Affine.translation(5000, 0)
    options = ['--images', raster('new.tif', picture() * np.uint8([[[1]], [[0]], [[0]]]), place)]
    if labels != 'none':
        own = vector('new.gpkg', MAPPED[:3], place, kind=['house'] * 3)
        options += ['--labels', own if labels == 'one class' else 'a.gpkg']
    Path('image.tif').unlink()
    aio2(
        'export', '-c', 'config.yaml', '--ckpt-path', last_checkpoint(), '--output-dir=b', *options
    )
    found = geopandas.read_file('b/corrections.gpkg', layer='additions')
    assert len(found) == len(HOUSES) - 3 * (labels == 'one class')
    assert set(found['class_name']) == {'house'} and set(found.count_coordinates()) == {5}
    assert ('the map has none here' in caplog.text) == (labels == 'elsewhere')
    aio2('merge', 'b/corrections.gpkg', '--min-score=0', '--output', 'map.gpkg')
    assert len(geopandas.read_file('map.gpkg')) == len(HOUSES) + 8 * (labels == 'elsewhere')
