"""Why CCT perturbs features and not pixels: ``python examples/smoothness.py [EPOCHS]``."""

import sys

import torch
from lightning import Trainer, seed_everything

from torchgeo_aio2 import AIO2Segmentation, DemoDataModule, smoothness_map
from torchgeo_aio2.data.plot import plot_panels
from torchgeo_aio2.methods.cct.features import find_feature_hook, with_features

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 10
seed_everything(0)
data = DemoDataModule(size=512, drop_rate=0, batch_size=8, length=16 * epochs)
task = AIO2Segmentation(model='segformer', backbone='resnet18', task='binary', trigger='never')
Trainer(max_epochs=epochs, logger=False, enable_checkpointing=False).fit(task, data)

data.setup('test')
sample = data.test_dataset[0, (128, 128, 320, 320)]
x = task.eval().normalise(sample['image'][None])
with torch.no_grad():
    z, _ = with_features(task.model, find_feature_hook(task.model), x)
panels = {
    'Image': sample['image'].byte().permute(1, 2, 0),
    'Labels': sample['mask'],
    'Smoothness map of the image': smoothness_map(x)[0],
    'Smoothness map of z': smoothness_map(z)[0],
}
plot_panels(list(panels.items())).savefig('runs/smoothness.png')
