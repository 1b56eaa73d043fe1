"""Export and prediction as functions of a Predictor and of sources that are no files."""

from dataclasses import dataclass
from pathlib import Path

import geopandas
import numpy as np
import rasterio
from pyproj import CRS

from tests import making
from tests.making import MAPPED, MISSING, PLACE, SIZE, burnt, on_grid, picture
from torchgeo_aio2 import Predictor
from torchgeo_aio2.inference.candidates import PolygonOptions
from torchgeo_aio2.inference.export import export_corrections
from torchgeo_aio2.inference.rasters import write_predictions
from torchgeo_aio2.inference.windows import SlidingWindow
from torchgeo_aio2.methods.aio2 import CorrectionRule
from torchgeo_aio2.review.inputs import ExportInputs
from torchgeo_aio2.sources import ImageSource, LabelledImagery, LabelSource, make_mosaics

NAME = 'tiles://town/ortho'


@dataclass(frozen=True)
class Drawn(ImageSource):
    def read(self, window):
        pixels = picture()[(..., *window.toslices())]
        return pixels, np.ones(pixels.shape[1:], bool)


class Mapped(LabelSource):
    def read(self, mosaic, box):
        return np.pad(burnt(MAPPED), SIZE)[box.within(mosaic.box.grown(SIZE))].copy()


def sources():
    image = Drawn(CRS(making.CRS), PLACE, (SIZE, SIZE), NAME, np.dtype('u1'), ('r', 'g', 'b'))
    predictor = Predictor.from_checkpoint(Path(__file__).parents[1] / 'fixtures/v1.ckpt')
    imagery = LabelledImagery(make_mosaics([image]), Mapped(), single_pass=True)
    return SlidingWindow(predictor, (32, 32)), imagery


def test_an_export():
    window, imagery = sources()
    run = {'checkpoint': '', 'epoch': 4, 'configuration': {}}
    run['training'] = {'curve': [], 'start': None}
    path, _ = export_corrections(
        window, ExportInputs([imagery]), CorrectionRule([1], 0), PolygonOptions(), Path('out'), run
    )
    additions = geopandas.read_file(path, layer='additions')
    assert additions['source'].tolist() == [NAME] * len(MISSING)
    assert (on_grid(additions) == burnt(MISSING)).mean() > 0.98
    np.testing.assert_array_equal(on_grid(geopandas.read_file(path, layer='labels')), burnt(MAPPED))


def test_a_prediction():
    window, imagery = sources()
    classes, _ = write_predictions(window, imagery, Path('out'))
    with rasterio.open(classes) as file:
        assert (classes.name, file.transform) == ('ortho_classes.tif', PLACE)
        assert (file.read(1) == burnt(MAPPED + MISSING)).mean() > 0.97
