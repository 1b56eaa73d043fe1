"""Editing review files as a reviewer would."""

from pathlib import Path

import geopandas
import pandas as pd
import pyogrio
import shapely

from tests.making import MISSING, frame

FIRST, SECOND = 'review/corrections.gpkg', 'review/corrections-2.gpkg'
DRAWN = shapely.box(0.2, 16.2, 9.2, 22.2)
#: A round of version 0.1 on the town, which accepts MISSING[0] and rejects MISSING[1].
RELEASED = Path(__file__).parents[1] / 'fixtures/v1.gpkg'


def additions(path):
    return geopandas.read_file(path, layer='additions')


def save(path, rows):
    pyogrio.write_dataframe(rows, path, 'additions', promote_to_multi=True)


def judge(rows, verdicts):
    """Give the additions on the first missing houses these verdicts."""
    rows = rows.copy()
    for house, verdict in zip(frame(MISSING).geometry, verdicts, strict=False):
        rows.loc[rows.intersects(house), 'verdict'] = verdict
    return rows


def draw(rows, shape=DRAWN, **fields):
    return pd.concat([rows, frame([shape]).assign(**fields)], ignore_index=True)
