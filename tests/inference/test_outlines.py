"""Outlines as a mapper would draw them, from a network that is right about every pixel."""

import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from shapely import box
from shapely.affinity import rotate, scale, translate

from tests.making import MAPPED, PLACE, SIZE, burnt, export, picture, raster, town, vector
from torchgeo_aio2.inference.outlines import Pen, opened
from torchgeo_aio2.review.measures import outline_style
from torchgeo_aio2.sources.geometry import polygonize, transformed
from torchgeo_aio2.sources.sizes import ObjectSample

WHOLE = box(0, 0, 40, 30)
SQUARE = {
    'box': (WHOLE, 4),
    'L': (WHOLE - box(26, 0, 40, 12), 6),
    'T': (WHOLE - box(0, 0, 12, 15) - box(28, 0, 40, 15), 8),
    'U': (WHOLE - box(15, 0, 25, 17), 8),
    'courtyard': (WHOLE - box(13, 9, 27, 21), 8),
}
OTHER = {
    'round': shapely.Point(20, 15).buffer(15),
    'oval': scale(shapely.Point(20, 15).buffer(13), 1.6),
    'slanted': shapely.Polygon([(0, 0), (36, 0), (45, 28), (9, 28)]),
    'wedge': shapely.Polygon([(0, 0), (44, 0), (44, 32), (0, 19)]),
    'triangle': shapely.Polygon([(0, 0), (46, 0), (12, 36)]),
    'cut corner': WHOLE - shapely.Polygon([(24, 0), (40, 0), (40, 16)]),
}
NONE = np.empty(0, object)


def placed(shape, angle):
    return translate(rotate(shape, angle), 20.3, 25.6)


def traced(shape):
    return shapely.union_all(polygonize(burnt([shape]))[0])


def iou(a, b):
    return (a & b).area / (a | b).area


def vertices(shape):
    return shapely.get_num_coordinates(shape) - len(shapely.get_rings(shapely.get_parts(shape)))


def in_pixels(additions, transform=PLACE):
    return transformed(additions.geometry.to_numpy(), ~transform)


@pytest.mark.parametrize('name', SQUARE)
@settings(max_examples=25)
@given(angle=st.floats(0, 360))
def test_square_shapes_keep_their_corners(name, angle):
    shape, corners = placed(SQUARE[name][0], angle), SQUARE[name][1]
    drawn = Pen('square', 900, 20, 1).draw(traced(shape), np.radians(angle), NONE)
    assert vertices(drawn) == corners and iou(drawn, shape) > 0.92


@pytest.mark.parametrize('name', OTHER)
@settings(max_examples=25)
@given(angle=st.floats(0, 360))
def test_round_and_slanted_shapes_are_not_forced_square(name, angle):
    shape = placed(OTHER[name], angle)
    drawn = Pen('square', 900, 20, 1).draw(traced(shape), np.radians(angle), NONE)
    assert iou(drawn, shape) > 0.93 and vertices(drawn) <= vertices(shape) + 1


@pytest.mark.parametrize('outline', ['square', 'smooth'])
@settings(max_examples=25)
@given(angle=st.floats(0, 360), error=st.floats(-3, 3))
def test_a_shared_wall_has_no_gap_and_no_overlap(outline, angle, error):
    pair = placed(shapely.MultiPolygon([box(0, 0, 20, 30), box(20, -3, 40, 33)]), angle)
    own, neighbour = pair.geoms
    pen, direction = Pen(outline, 600, 20, 1), np.radians(angle + error)
    drawn = pen.draw(traced(own), direction, np.array([neighbour]))
    assert (drawn & neighbour).area < 1e-5
    assert (neighbour.boundary & drawn.buffer(1e-4)).length > 26
    assert outline == 'smooth' or vertices(drawn) == 4


@pytest.mark.parametrize('as_mask', [False, True])
def test_auto_follows_the_given_objects(as_mask):
    places = [(x, y) for x in range(10, 300, 75) for y in (10, 85)]
    houses = [translate(rotate(WHOLE, x + 20), x, y + 8) for x, y in places]
    lakes = [translate(OTHER['oval'] | shapely.Point(30, 30).buffer(12), *p) for p in places]
    for name, shapes in (('houses', houses), ('lakes', lakes)):
        image = raster(f'{name}.tif', picture(shapes, (160, 300)))
        mask = burnt(shapes[::2], (160, 300))
        labels = raster(f'{name}_m.tif', mask) if as_mask else vector(f'{name}.gpkg', shapes[::2])
        additions = export({'images': image, 'labels': labels})
        corners, square = outline_style(additions.geometry)
        assert (corners, square) == (4, 1) if name == 'houses' else square < 0.1 and corners > 10
        best = [max(iou(a, b) for a in in_pixels(additions)) for b in shapes[1::2]]
        assert len(additions) == 4 and min(best) > 0.95


def test_angles_are_square_on_the_ground_in_degrees():
    place = Affine(5e-6, 0, 10, 0, -5e-6, 60)  # A pixel is half as wide as it is high.
    shapes = [translate(scale(rotate(box(0, 0, 24, 14), 30), 2), x, 20) for x in (30, 100)]
    image = raster('a.tif', picture(shapes, (64, 160)), place, 'EPSG:4326')
    labels = vector('a.gpkg', shapes[:1], place, 'EPSG:4326')
    additions = export({'images': image, 'labels': labels})
    assert outline_style(additions.geometry) == (4, 1)
    assert iou(in_pixels(additions, place)[0], shapes[1]) > 0.93


def test_nodata_clips_only_where_it_meets_an_outline():
    mapped, specked = rotate(box(6, 6, 30, 26), 20), rotate(box(46, 8, 80, 30), 20)
    cut, beside = rotate(box(50, 60, 80, 84), 20), rotate(box(6, 6, 30, 26), 20)
    beside = translate(beside, -20 * np.sin(np.radians(20)) + 6, 20 * np.cos(np.radians(20)))
    beside = translate(beside, -6, 0) & box(1, 0, 96, 96)
    nodata = shapely.Polygon([(96, 50), (96, 96), (50, 96)])
    valid = burnt([nodata]) == 0
    valid[18, 60] = valid[20:23, 66:69] = valid[11, 58] = False
    image = raster('a.tif', picture([mapped, specked, cut, beside]), valid=valid)
    additions = export({'images': image, 'labels': vector('a.gpkg', [mapped])})
    shapes = in_pixels(additions)
    found = [int(np.argmax([iou(a, b) for a in shapes])) for b in (specked, cut, beside)]
    assert additions['flags'].fillna('')[found].tolist() == ['', 'edge', 'touches']
    assert vertices(shapes[found[0]]) == 4 and iou(shapes[found[0]], specked) > 0.94
    assert vertices(shapes[found[1]]) <= 6 and iou(shapes[found[1]], cut - nodata) > 0.88
    assert not (burnt([shapes[found[1]]]) & burnt([nodata])).any()


def test_the_styles_can_be_chosen():
    house = rotate(box(30, 30, 70, 60), 20)
    files = town() | {'images': raster('a.tif', picture([house, MAPPED[0]]))}
    files['labels'] = vector('a.gpkg', MAPPED[:1])
    shapes = {n: in_pixels(export(files, {'outline': n}))[0] for n in ('pixels', 'smooth')}
    assert iou(shapes['pixels'], traced(house)) == pytest.approx(1)
    assert 4 < vertices(shapes['smooth']) < 30 and iou(shapes['smooth'], house) > 0.95


def test_land_cover_is_neither_countable_nor_square():
    field = gaussian_filter(np.random.default_rng(0).normal(size=(4 * SIZE, 4 * SIZE)), 4)
    cover = polygonize((field > 0).astype('u1'))[0]
    houses = [traced(placed(WHOLE, angle)) for angle in range(0, 90, 10)]
    tanks = [traced(OTHER['round'])] * 9
    classes = np.repeat([1, 2, 3], [len(cover), 9, 9])
    styles = ObjectSample(np.array([*cover, *houses, *tanks]), classes).styles()
    assert [s[:2] for s in styles.values()] == [(False, False), (True, True), (True, False)]


def test_specks_of_one_pixel_are_not_countable():
    specks = np.array([shapely.box(x, 0, x + 2, 2) for x in range(0, 80, 8)])
    style = ObjectSample(specks, np.ones(10, int), step=2).styles()[1]
    assert not style.countable and not style.square


def test_opening_leaves_no_crossed_corners():
    corners = np.random.default_rng(1012).uniform(0, 25, (9, 2)).round(1)
    shape = opened(shapely.make_valid(shapely.Polygon(corners), method='structure'), 0.75)
    assert shape.is_valid and shape.area > 20
