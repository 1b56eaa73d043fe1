import pytest
import torch
from torch import nn

from torchgeo_aio2 import MeanTeacherWrapper


def network():
    return nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2))


def test_average_follows_the_ramp_and_resumes():
    pair = MeanTeacherWrapper(network(), alpha=0.5).train()
    expected = {k: v.clone() for k, v in pair.student.state_dict().items()}
    for step in range(15):
        pair(torch.randn(2, 1, 3, 3))
        pair.student[0].weight.data += 1
        if step == 4:
            state, pair = pair.state_dict(), MeanTeacherWrapper(network(), alpha=0.5)
            pair.load_state_dict(state)
        pair.update()
        decay = min(0.5, (step + 1) / (step + 10))
        for key, value in pair.student.state_dict().items():
            averaged = decay * expected[key] + (1 - decay) * value
            expected[key] = averaged if value.is_floating_point() else value
    torch.testing.assert_close(dict(pair.teacher.state_dict()), expected)


def test_teacher_neither_trains_nor_takes_gradients():
    pair = MeanTeacherWrapper(network()).train()
    assert pair.student.training
    assert not any(module.training for module in pair.teacher.modules())
    assert not any(p.requires_grad for p in pair.teacher.parameters())


def test_half_precision_weights_are_refused():
    with pytest.raises(ValueError, match='bf16-mixed'):
        MeanTeacherWrapper(network()).bfloat16().update()
