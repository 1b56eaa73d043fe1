import torch

from torchgeo_aio2.methods.o2c import Rule, missed_objects
from torchgeo_aio2.methods.targets import Teaching


def test_what_is_added_doubted_and_trusted():
    """From the left: a label, its touching neighbour, a certain object and a faint one."""
    labels, p = torch.zeros(1, 9, 34, dtype=torch.long), torch.zeros(1, 9, 34)
    labels[0, 2:7, 1:5] = 1
    p[0, 2:7, 1:11], p[0, 2:7, 15:20], p[0, 4, 17], p[0, 2:7, 25:30] = 0.9, 0.6, 0.95, 0.8
    scores, rule = torch.stack([1 - p, p], 1), Rule([1], 0)
    assert missed_objects(labels, scores, rule).objects == 2
    missed = missed_objects(labels, scores, rule, confident=True)
    assert missed.shortfall == (6 * 5 + 1) / (4 * 5)
    missed = missed._replace(shortfall=torch.tensor(1.0))
    teaching = Teaching('ignore', 3, 2, True)
    rows = (
        teaching.target(labels, missed, rule, 2)[0, 1, 4],
        teaching.weight(labels, scores, missed, rule)[0, 4],
    )
    assert [''.join(str(int(value)) for value in row) for row in rows] == [
        '0111100000000001111100000000000000',
        '2222222000011100111001111111111111',
    ]
    assert missed.objects == 1
    complete = missed._replace(shortfall=torch.tensor(0.0))
    assert (teaching.weight(labels, scores, complete, rule)[0, 4, :14] == 1).all()
    assert (Teaching('soft', 5, 1, False).weight(labels, scores, missed, rule) == 1).all()
