"""What parting and drawing cost, on the demo town. Times are those of the CPU."""

import time
from collections import Counter
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyogrio
import torch
from lightning import Trainer

from torchgeo_aio2 import AIO2Segmentation, DemoDataModule, ExportCorrections
from torchgeo_aio2.inference import drafting

QUIET = {'logger': False, 'enable_progress_bar': False, 'enable_model_summary': False}


def run(work, case):
    torch.set_num_threads(1)
    seconds = Counter()

    def counted(module, name):
        function = getattr(module, name)

        def call(*arguments):
            start = time.process_time()
            result = function(*arguments)
            seconds[name] += time.process_time() - start
            return result

        return patch.object(module, name, call)

    def fit(instances, steps, *callbacks):
        task = AIO2Segmentation(task='binary', instances=instances, trigger=2, align=False)
        data = DemoDataModule(work / 'town', 2048, patch_size=64, batch_size=16, length=320)
        options = {'default_root_dir': folder, 'limit_val_batches': 0, 'callbacks': list(callbacks)}
        Trainer(max_steps=steps, accelerator='cpu', **options, **QUIET).fit(task, data)
        return task, data

    with TemporaryDirectory(dir=work) as folder:
        with counted(drafting, 'part'), counted(drafting, 'draw_all'):
            runs = [fit(True, 200, ExportCorrections(folder))]
        count = pyogrio.read_info(f'{folder}/corrections.gpkg', 'additions')['features']
        runs.append(fit(False, 41))
    yield (
        f'Each of {count:,} additions: {seconds["part"] / count * 1e3:.2f} ms to part, '
        f'{seconds["draw_all"] / count * 1e3:.2f} ms to draw'
    )
    times = [[], []]
    for batches in zip(*(_timed_steps(*own) for own in runs), strict=False):
        for own, step in zip(times, batches, strict=True):
            own.append(step)
    ratio = median(a / b for a, b in zip(*times, strict=True))
    yield f'A correcting step with instances, reading included: {ratio:.3f}× one without'


def _timed_steps(task, data):
    task.log = lambda *arguments, **options: None
    task.train()
    for _ in range(3):
        start = time.process_time()
        for batch in data.train_dataloader():
            task.training_step(batch, 0).backward()
            yield time.process_time() - start
            start = time.process_time()
