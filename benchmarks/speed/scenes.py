"""Generated scenes of any size."""

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio import features

from torchgeo_aio2.files import atomic

CRS, PLACE = 'EPSG:32633', Affine(0.5, 0, 500_000, 0, -0.5, 5_300_000)


def houses(side, count):
    """Return turned rectangles on a jittered lattice, in pixels."""
    rng, n = np.random.default_rng(0), round(count**0.5)
    centres = (
        (np.indices((n, n)).reshape(2, -1)[::-1].T + rng.uniform(0.4, 0.6, (n * n, 2))) * side / n
    )
    half = rng.uniform(4, 8, (n * n, 1, 2)) * [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    turned = (half @ [1, 1j]) * np.exp(1j * rng.uniform(0, 3, (n * n, 1)))
    return centres[:, None] + np.stack([turned.real, turned.imag], -1)


def scene(work, side, count, *, tile=None, mapped=1.0, **options):
    """Make imagery in which houses are bright, and a GeoPackage of a share of them."""
    folder = work / '-'.join(map(str, ['scene', side, count, tile, mapped, *options.values()]))
    if not folder.exists():
        with atomic(folder) as partial:
            (partial / 'images').mkdir(parents=True)
            _draw(partial, side, houses(side, count), tile or side, mapped, options)
    return str(folder / 'images'), str(folder / 'labels.gpkg')


def _draw(folder, side, corners, tile, mapped, options):
    rng = np.random.default_rng(1)
    kept = corners[rng.random(len(corners)) < mapped]
    polygons = shapely.polygons(np.stack(PLACE @ (kept[..., 0], kept[..., 1]), -1))
    geopandas.GeoDataFrame(geometry=polygons, crs=CRS).to_file(folder / 'labels.gpkg')
    texture = np.tile(rng.integers(40, 56, (3, 256, 256), np.uint8), (1, 1, side // 256 + 1))
    for top in range(0, side, tile):
        files = [
            rasterio.open(
                folder / f'images/{top}_{left}.tif',
                'w',
                'GTiff',
                tile,
                tile,
                3,
                CRS,
                PLACE @ Affine.translation(left, top),
                'uint8',
                tiled=True,
                bigtiff='if_safer',
                **options,
            )
            for left in range(0, side, tile)
        ]
        for y in range(top, top + tile, 256):
            height = min(256, top + tile - y)
            near = shapely.polygons(corners[np.abs(corners[:, 0, 1] - y - 128) < 160])
            bright = features.rasterize(
                near, (height, side), transform=Affine.translation(0, y), dtype='uint8'
            )
            strip = texture[:, :height, :side] + 150 * bright
            for n, file in enumerate(files):
                file.write(
                    strip[..., n * tile :][..., :tile],
                    window=((y - top, y - top + height), (0, tile)),
                )
        for file in files:
            file.close()


def repeated(folder, image, labels, times):
    """Lay a square scene and its labels out some times each way, with a VRT for the imagery."""
    if not folder.exists():
        with atomic(folder) as partial, rasterio.open(image) as source:
            partial.mkdir()
            side, place, given = source.width, source.transform, geopandas.read_file(labels)
            given = given.to_crs(source.crs)[['geometry']]
            corners = [(x * side, y * side) for y in range(times) for x in range(times)]
            for x, y in corners:
                moved = given.set_geometry(given.translate(x * place.a, y * place.e))
                moved.to_file(partial / 'labels.gpkg', append=bool(x or y), promote_to_multi=True)
            size = f'xSize="{side}" ySize="{side}"'
            bands = (
                f'<VRTRasterBand dataType="Byte" band="{band}">'
                + ''.join(
                    f'<SimpleSource><SourceFilename>{image}</SourceFilename><SourceBand>{band}'
                    f'</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
                    f'<DstRect xOff="{x}" yOff="{y}" {size}/></SimpleSource>'
                    for x, y in corners
                )
                + '</VRTRasterBand>'
                for band in (1, 2, 3)
            )
            (partial / 'image.vrt').write_text(
                f'<VRTDataset rasterXSize="{side * times}" rasterYSize="{side * times}">'
                f'<SRS>{source.crs}</SRS><GeoTransform>{str(place.to_gdal())[1:-1]}</GeoTransform>'
                f'{"".join(bands)}</VRTDataset>'
            )
    return folder / 'image.vrt', folder / 'labels.gpkg'
