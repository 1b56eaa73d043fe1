"""The teacher and O2C in plain PyTorch: ``python examples/plain_pytorch.py [EPOCHS]``."""

import sys

import torch
from segmentation_models_pytorch import Unet

from torchgeo_aio2 import DemoDataModule, MeanTeacherWrapper, online_object_correction
from torchgeo_aio2.methods.losses import SegmentationLoss, probabilities

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 16
data = DemoDataModule(size=512, batch_size=8, length=16 * epochs)
data.setup('fit')
pair = MeanTeacherWrapper(Unet('resnet18', encoder_weights=None))
optimizer, criterion = torch.optim.Adam(pair.student.parameters()), SegmentationLoss('ce+dice')

for epoch in range(epochs):
    data.train_sampler.set_epoch(epoch)
    added = 0
    for batch in data.train_dataloader():
        x = (batch['image'] - data.mean[:, None, None]) / data.std[:, None, None]
        labels = batch['mask']
        if epoch >= epochs // 2:
            labels = online_object_correction(
                labels, probabilities(pair.teacher(x)), [1], background_class=0
            )
            added += int((labels != batch['mask']).sum())
        loss = criterion(pair.student(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        pair.update()
    print(f'epoch {epoch + 1}: loss {loss.item():.3f}, {added:,} pixels added')

torch.save(pair.teacher.state_dict(), 'runs/plain.pt')
