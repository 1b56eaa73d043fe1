import subprocess
import sys
from pathlib import Path

#: A package that imports its parts as cuCIM does.
CUCIM = {
    '__init__.py': 'try:\n    from .clara import CuImage\nexcept ImportError:\n    pass',
    'clara.py': 'CuImage = print("driver")',
    'skimage/measure.py': 'label = "labeller"',
}


def test_cucims_storage_driver_is_opened_only_for_those_who_ask():
    Path('cucim/skimage').mkdir(parents=True)
    for name, text in CUCIM.items():
        Path('cucim', name).write_text(text)
    code = (
        'from torchgeo_aio2.methods.components import _cucim_label\n'
        'print(_cucim_label())\n'
        'import cucim.clara'
    )
    output = subprocess.check_output([sys.executable, '-c', code], text=True)
    assert output.split() == ['labeller', 'driver']
