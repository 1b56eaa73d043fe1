"""A data module that needs no download: a generated town with half of its buildings mapped."""

from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import rasterio
from affine import Affine
from geopandas import GeoDataFrame

from ...errors import InputError
from ...files import atomic
from ...review.measures import share_on
from ...sources.drop import choose
from ...sources.geometry import transformed
from ...sources.vectors.gdal import write_geopackage_layer
from ..auto import Auto
from ..module import SceneDataModule
from .town import generate_town

CRS = 'EPSG:32633'


class DemoDataModule(SceneDataModule):
    """A town with buildings left out of its labels, and a second, fully labelled, for testing."""

    def __init__(
        self,
        root: str = 'runs/demo-town',
        size: int = 1024,
        drop_rate: float = 0.5,
        town_seed: int = 0,
        *,
        patch_size: int | tuple[int, int] | Auto = 64,
        **kwargs: Any,
    ) -> None:
        """Describe the town; it is drawn when first needed.

        Args:
            root: The folder in which the town's files are kept.
            size: The town's side in pixels, from 128 to 4096.
            drop_rate: The share of buildings left out of the labels.
            town_seed: Seed of the towns, and of the choice of buildings to leave out.
            patch_size: Side, or height and width, of a patch in pixels.
            **kwargs: The other arguments of SceneDataModule.
        """
        if not 128 <= size <= 4096 or not 0 <= drop_rate < 1:
            raise InputError(
                f'size={size} must be from 128 to 4096, '
                f'and drop_rate={drop_rate} from 0 to below 1.'
            )
        self.size, self.drop_rate, self.town_seed = size, drop_rate, town_seed
        self.folder = Path(root).expanduser() / f'size{size}-drop{drop_rate:g}-seed{town_seed}'
        super().__init__(
            images=str(self.folder / 'town.tif'),
            labels=str(self.folder / 'labels.gpkg'),
            test_images=str(self.folder / 'test.tif'),
            test_labels=str(self.folder / 'test_complete.gpkg'),
            classes=['background', 'building'],
            patch_size=patch_size,
            **kwargs,
        )

    def prepare_data(self) -> None:
        """Generate the training and test towns, unless their folder exists."""
        if self.folder.exists():
            return
        with atomic(self.folder) as folder:
            folder.mkdir()
            self._draw(folder, 'test', 1)
            buildings = self._draw(folder, 'town', 0)
            left_out = choose(len(buildings), self.drop_rate, self.town_seed)
            write_geopackage_layer(buildings[~left_out], folder / 'labels.gpkg', 'buildings')
            write_geopackage_layer(buildings[left_out], folder / 'left_out.gpkg', 'buildings')

    def setup(self, stage: str) -> None:
        self.prepare_data()
        super().setup(stage)

    def _draw(self, folder: Path, name: str, number: int) -> GeoDataFrame:
        image, outlines = generate_town(self.size, 2 * self.town_seed + number)
        transform = Affine(0.8, 0, 500_000 + 5_000 * number, 0, -0.8, 5_300_000)
        profile = {'width': self.size, 'height': self.size, 'count': 3, 'dtype': 'uint8'}
        profile |= {'crs': CRS, 'transform': transform, 'tiled': True, 'compress': 'deflate'}
        with rasterio.open(folder / f'{name}.tif', 'w', 'GTiff', **profile) as raster:
            raster.write(image)
        buildings = GeoDataFrame(geometry=transformed(np.array(outlines), transform), crs=CRS)
        write_geopackage_layer(buildings, folder / f'{name}_complete.gpkg', 'buildings')
        return buildings

    def judge_additions(self, additions: GeoDataFrame) -> str:
        """Say how many of the left-out buildings an export found: those that it covers by half."""
        left_out = geopandas.read_file(self.folder / 'left_out.gpkg')
        found = (share_on(left_out, additions) > 0.5).sum()
        wrong = (share_on(additions, left_out) <= 0.5).sum()
        return (
            f'Found {found} of the {len(left_out)} left-out buildings; '
            f'{wrong} of the {len(additions)} additions are not on one.'
        )
