"""Two rounds of training and review on the demo town: ``python examples/review_loop.py [EPOCHS]``.

The buildings that were left out stand in for the reviewer, who would use QGIS.
"""

import sys
from pathlib import Path
from tempfile import mkdtemp

import geopandas
from lightning import Trainer, seed_everything

from torchgeo_aio2 import AIO2Segmentation, DemoDataModule, ExportCorrections
from torchgeo_aio2.cli import main

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 12
Path('runs').mkdir(exist_ok=True)
folder = Path(mkdtemp(prefix='review-loop-', dir='runs'))
reviews: list[str] = []

for name in ('corrections.gpkg', 'corrections-2.gpkg'):
    seed_everything(0)
    data = DemoDataModule(size=512, batch_size=8, length=20 * epochs, reviews=reviews)
    trainer = Trainer(
        max_epochs=epochs,
        default_root_dir=folder,
        callbacks=ExportCorrections(folder),
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(AIO2Segmentation(backbone='resnet18', task='binary'), data)

    additions = geopandas.read_file(folder / name, layer='additions')
    truth = geopandas.read_file(data.folder / 'left_out.gpkg').union_all()
    right = additions.intersection(truth).area > additions.area / 2
    additions['verdict'] = right.map({True: 'accept', False: 'reject'})
    additions.to_file(folder / name, layer='additions')
    reviews = [str(folder / name)]  # The latest round brings in those before it.

main(['merge', reviews[-1], '--output', str(folder / 'map.gpkg')])
