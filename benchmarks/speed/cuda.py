"""Whole training steps on a GPU, beside bare PyTorch and TorchGeo's own task and datasets."""

import multiprocessing

import torch

from benchmarks.speed.reading import StockModule
from benchmarks.speed.scenes import scene
from benchmarks.speed.timing import timed
from benchmarks.speed.training import bare, epoch, stock_task
from torchgeo_aio2 import AIO2Segmentation, CCTSegmentation, SceneDataModule

BATCH, STEPS, WORKERS = 16, 60, 4


def bare_seconds(network):
    step = bare(network.cuda(), BATCH)

    def steps():
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()

    steps()
    return timed(steps)[0] / STEPS


def run(work, case):
    multiprocessing.set_start_method('fork', force=True)  # As under `torchgeo`; we were spawned.
    files = scene(work, 4096, 10_000, compress='deflate')
    model = {'backbone': case, 'task': 'binary'}

    def data(num_workers=WORKERS, **more):
        sizes = {'batch_size': BATCH, 'length': BATCH * STEPS, 'num_workers': num_workers}
        return SceneDataModule(*files, **sizes, augment='flips+turns', **more)

    plain = bare_seconds(AIO2Segmentation(**model).model)
    yield f'{torch.cuda.get_device_name()}, {case}: a bare step takes {plain * 1e3:.1f} ms'
    for name, task, source in (
        ('Warm-up', AIO2Segmentation(**model, trigger='never'), data()),
        ('Correcting', AIO2Segmentation(**model, trigger=0), data()),
        ('Correcting, no workers', AIO2Segmentation(**model, trigger=0), data(0)),
        ('CCT', CCTSegmentation(**model), data(unlabelled_images=files[0])),
        ('Stock', stock_task(model), StockModule(*files, BATCH, BATCH * STEPS // 3, WORKERS)),
    ):
        step, _ = epoch(task, source, accelerator='cuda')
        yield f'  {name}: {step * 1e3:.1f} ms, {step / plain:.2f}× the time of a bare step'
