"""Training patches a second, beside TorchGeo's ``RasterDataset & VectorDataset``."""

from itertools import islice

from torchgeo.datamodules import GeoDataModule
from torchgeo.datasets import RasterDataset, VectorDataset
from torchgeo.samplers import RandomPatchSampler

from benchmarks.speed.scenes import scene
from benchmarks.speed.timing import peak_memory, timed
from torchgeo_aio2 import SceneDataModule

CASES = {
    'plain': {'side': 8192, 'count': 10_000},
    'deflate': {'side': 8192, 'count': 10_000, 'compress': 'deflate'},
    'tiles': {'side': 71 * 256, 'count': 10_000, 'tile': 256, 'compress': 'jpeg'},
    'many': {'side': 142 * 256, 'count': 10_000, 'tile': 256, 'compress': 'jpeg'},
    'tenth': {'side': 12_650, 'count': 100_000, 'compress': 'zstd', 'zstd_level': 1},
    'huge': {'side': 40_000, 'count': 1_000_000, 'compress': 'zstd', 'zstd_level': 1},
}


class StockModule(GeoDataModule):
    """What a user of TorchGeo alone would write."""

    def __init__(
        self,
        images: str,
        labels: str,
        batch_size: int = 16,
        length: int = 4096,
        num_workers: int = 0,
    ):
        super().__init__(RasterDataset, batch_size, 256, length, num_workers)
        self.images, self.labels = images, labels

    def setup(self, stage):
        imagery = RasterDataset(self.images)
        self.dataset = imagery & VectorDataset(self.labels, imagery.crs, imagery.res)
        self.sampler = RandomPatchSampler(self.dataset, size=256, length=self.length)


def rate(data, batches):
    set_up, _ = timed(lambda: data.setup('fit'))
    seconds, count = timed(
        lambda: sum(len(b['image']) for b in islice(data.train_dataloader(), batches))
    )
    return set_up, count / seconds


def prepare(work, case):
    return scene(work, **CASES[case])


def run(work, case):
    files, before = prepare(work, case), peak_memory()
    if case == 'many':
        set_up, _ = timed(lambda: SceneDataModule(*files).setup('fit'))
        yield f'Reading, {case}: {142**2:,} tiles are set up in {set_up:.1f} s'
        return
    set_up, ours = rate(SceneDataModule(*files, length=4096, augment='flips+turns'), 128)
    memory = peak_memory() - before
    _, warped = rate(SceneDataModule(*files, length=4096), 64)
    stock_set_up, stock = rate(StockModule(*files), 5)
    yield (
        f'Reading, {case}: {ours:,.0f} patches/s after {set_up:.1f} s of set-up, '
        f'in {memory:.2f} GB; stock {stock:,.0f} after {stock_set_up:.1f} s; {ours / stock:.0f}×; '
        f'{warped:,.0f} patches/s and {warped / stock:.0f}× with augment: full'
    )
