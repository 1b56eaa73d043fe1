from pathlib import Path

import pytest
import timm
import torch

from tests.making import config, last_checkpoint, picture, raster, saved, torchgeo, town
from torchgeo_aio2 import Predictor
from torchgeo_aio2.models.dinov2 import BACKBONE


def test_aio2_trains_around_the_pretrained_weights_and_exports():
    image = picture(bands=4).astype('u2')
    data = town() | {'images': raster('a.tif', image), 'patch_size': 48, 'length': 4}
    model = {'model': 'dinov2', 'trigger': 1, 'freeze_backbone': False, 'align': False}
    torchgeo('fit', *config(data, model, {'limit_val_batches': 0}, {}))
    state, name = saved()['state_dict'], 'blocks.5.mlp.fc1.weight'
    pretrained = timm.create_model(BACKBONE, True).get_parameter(name)
    assert torch.equal(state[f'mean_teacher.teacher.encoder.transformer.{name}'], pretrained)
    assert Path('review/corrections.gpkg').exists()

    predictor = Predictor.from_checkpoint(last_checkpoint())
    before = predictor(image[:, :37, :70])
    predictor.network.encoder.transformer.norm.weight.zero_()
    assert before.shape == (2, 37, 70) and not before.allclose(predictor(image[:, :37, :70]))


def test_random_weights_are_refused():
    with pytest.raises(ValueError, match='needs its pretrained weights'):
        torchgeo('fit', *config(None, {'model': 'dinov2', 'weights': False}))
