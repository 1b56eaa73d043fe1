import geopandas
import pytest
import shapely

from torchgeo_aio2 import DemoDataModule


@pytest.mark.parametrize(('size', 'seed'), [(128, 0), (300, 1), (512, 0), (512, 2)])
def test_half_of_a_town_is_left_out(size, seed):
    data = DemoDataModule(size=size, town_seed=seed)
    data.setup('fit')
    complete, labels, left_out = (
        geopandas.read_file(data.folder / f'{name}.gpkg')
        for name in ('town_complete', 'labels', 'left_out')
    )
    assert len(labels) + len(left_out) == len(complete) and abs(len(labels) - len(left_out)) <= 1
    assert data.judge_additions(left_out).startswith(
        f'Found {len(left_out)} of the {len(left_out)} '
    )
    assert data.judge_additions(labels).startswith('Found 0 ')
    touching = shapely.STRtree(complete.geometry).query(complete.geometry, 'dwithin', 1e-6)
    assert size < 512 or touching.shape[1] > len(complete)
