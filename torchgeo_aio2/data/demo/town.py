"""A generated town that looks like aerial imagery."""

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import gaussian_filter
from shapely.affinity import rotate, translate
from shapely.ops import substring

ROOFS = [
    (168, 84, 62),
    (140, 70, 56),
    (112, 114, 120),
    (72, 76, 84),
    (205, 202, 195),
    (84, 112, 150),
    (150, 128, 104),
]
GRASS, SOIL = np.array([92, 118, 66]), np.array([150, 136, 104])
SUN = (2.0, 2.5)
#: Everything is drawn this many times too large, for smooth edges.
FINE = 2


def generate_town(size: int, seed: int) -> tuple[np.ndarray, list[shapely.Polygon]]:
    """Draw a town with roads, buildings and trees.

    Args:
        size: The image's side in pixels.
        seed: Determines the layout and the colours.

    Returns:
        A uint8 RGB image, ``(3, size, size)``, and its buildings in pixel coordinates.
    """
    rng = np.random.default_rng(seed)
    roads = _roads(size, rng)
    paved = shapely.union_all([road.buffer(4.5) for road in roads])
    buildings = _buildings(roads, paved, size, rng)

    dryness = gaussian_filter(rng.normal(size=(size, size)), 18) * 30 + 0.35
    terrain = GRASS + dryness.clip(0, 1)[..., None] * (SOIL - GRASS)
    terrain += gaussian_filter(rng.normal(size=(size, size)), 1.5)[..., None] * 35
    picture = Image.fromarray(terrain.clip(0, 255).astype(np.uint8)).resize((size * FINE,) * 2)
    canvas = ImageDraw.Draw(picture, 'RGBA')

    def paint(shape: shapely.Geometry, colour: tuple | np.ndarray, opacity: int = 255) -> None:
        for part in shapely.get_parts(shape):
            if part.area:
                outline = (shapely.get_coordinates(part.exterior) * FINE).ravel().tolist()
                canvas.polygon(outline, (*np.clip(colour, 0, 255).astype(int).tolist(), opacity))

    for x, y in rng.uniform(0, size, (size**2 // 25_000, 2)):  # Yards: roof-like, but flat.
        yard = shapely.box(x, y, x + rng.uniform(10, 28), y + rng.uniform(10, 28))
        paint(rotate(yard, rng.uniform(0, 90)), np.array([146, 142, 134]) + rng.normal(0, 10), 200)
    for width, colour in ((5.0, (160, 156, 148)), (3.6, (98, 98, 102)), (0.2, (190, 190, 180))):
        for road in roads:
            paint(road.buffer(width), colour)
    for road in roads:
        for along in rng.uniform(0, road.length, size // 150):
            car = substring(road, along, along + 4)
            paint(car.buffer(rng.choice([-2, 2]), single_sided=True), rng.uniform(30, 240, 3))
    for building in buildings:
        height = rng.uniform(0.6, 1.5)
        shadow = building | translate(building, SUN[0] * height, SUN[1] * height)
        paint(shadow.convex_hull, (14, 18, 28), 150)
    for building in buildings:
        colour = np.array(ROOFS[rng.integers(len(ROOFS))]) * rng.uniform(0.85, 1.15)
        paint(building, colour)
        a, b, c, d = shapely.get_coordinates(building.minimum_rotated_rectangle)[:4]
        if rng.random() < 0.7:  # A gable's shaded side, or else a flat roof's vent.
            paint(building & shapely.Polygon([a, b, (b + c) / 2, (a + d) / 2]), colour * 0.78)
        else:
            paint(building.representative_point().buffer(1.2, cap_style='square'), colour * 1.25)
    occupied = shapely.union_all([paved, *buildings])
    shapely.prepare(occupied)
    woods = gaussian_filter(rng.normal(size=(size, size)), 25) * 90
    for x, y in rng.uniform(0, size, (size**2 // 220, 2)):
        if woods[int(y), int(x)] > rng.normal(0.7, 0.7) and not shapely.contains_xy(occupied, x, y):
            crown = shapely.Point(x, y).buffer(rng.uniform(2.5, 5.5), 3)
            green = rng.uniform(0.7, 1.2)
            paint(translate(crown, *SUN), (14, 18, 28), 110)
            paint(crown, np.array([48, 84, 44]) * green)
            paint(translate(crown.buffer(-1.5), -0.7, -0.7), np.array([66, 104, 54]) * green)

    picture = picture.filter(ImageFilter.GaussianBlur(0.8)).reduce(FINE)
    image = np.asarray(picture) + rng.normal(0, 3.5, (size, size, 3))
    return image.clip(0, 255).astype(np.uint8).transpose(2, 0, 1), buildings


def _roads(size: int, rng: np.random.Generator) -> list[shapely.LineString]:
    along, roads = np.linspace(-0.3 * size, 1.3 * size, 60), []
    for spacing, turn in ((82, 0), (170, 90)):
        for offset in np.arange(-0.2 * size, 1.2 * size, spacing):
            bend = 9 * np.sin(along / rng.uniform(70, 150) + rng.uniform(0, 6)) + rng.normal(0, 4)
            line = shapely.LineString(np.column_stack([along, offset + bend]))
            roads.append(rotate(line, turn + 14, (size / 2, size / 2)))
    return roads


def _buildings(
    roads: list[shapely.LineString], paved: shapely.Geometry, size: int, rng: np.random.Generator
) -> list[shapely.Polygon]:
    buildings: list[shapely.Polygon] = []
    boxes = np.empty(0, object)
    shapely.prepare(paved)
    for road, side in ((road, side) for road in roads for side in (-1, 1)):
        along = 0.0
        while along < road.length - 60:
            a, b = road.interpolate(along), road.interpolate(along + 20)
            angle, setback, x = np.arctan2(b.y - a.y, b.x - a.x), rng.uniform(7, 13), 0.0
            row = []
            for _ in range(2 if rng.random() < 0.12 else 1):  # Two share a wall.
                width, depth = rng.uniform(10, 21), rng.uniform(9, 18)
                house = shapely.box(x, side * setback, x + width, side * (setback + depth))
                if rng.random() < 0.3:
                    house |= shapely.box(
                        x, side * setback, x + width / 2, side * (setback + depth + 5)
                    )
                row.append(translate(rotate(house, angle, (0, 0), use_radians=True), a.x, a.y))
                x += width
            along += x + rng.uniform(6, 16) + 40 * (rng.random() < 0.15)
            plot = shapely.union_all(row).buffer(2, join_style='mitre')
            inside = shapely.box(0, 0, size, size).contains(plot)
            if inside and not paved.intersects(plot) and not shapely.intersects(boxes, plot).any():
                buildings += row
                boxes = np.append(boxes, plot)
    return buildings
