from unittest.mock import patch

import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from torchgeo_aio2.sources import spool
from torchgeo_aio2.sources.store import PolygonStore


@settings(max_examples=30)
@given(st.integers(0, 700), st.sampled_from([1, 40, 1000]), st.integers(0, 99))
def test_a_store_answers_as_a_tree_does_wherever_its_polygons_are_kept(count, rows, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (2, count))
    polygons = shapely.box(*corners, *corners + rng.exponential(4, (2, count)))
    with patch.object(spool, 'CHUNK_ROWS', rows):
        store = PolygonStore.of(np.array_split(polygons, 5))
    bounds = np.sort(rng.uniform(0, 100, (2, 2)), 0).ravel()
    found = store.query(bounds)
    assert found.tolist() == sorted(shapely.STRtree(polygons).query(shapely.box(*bounds)))
    assert shapely.equals_exact(store.take(found), polygons[found], 0).all()
