"""Score an export against complete labels: ``python -m benchmarks.additions GPKG COMPLETE``."""

import argparse

import geopandas
import numpy as np
import pandas as pd
import shapely

from torchgeo_aio2 import SceneDataModule
from torchgeo_aio2.inference.given import given_polygons
from torchgeo_aio2.review.geopackage import read_run
from torchgeo_aio2.sources.geometry import polygonal
from torchgeo_aio2.sources.mosaics import footprints


def area_on(shapes, others):
    """Return each shape's area that lies on others, which must not overlap each other."""
    i, j = shapely.STRtree(others).query(shapes, 'intersects')
    return np.bincount(i, shapely.area(shapely.intersection(shapes[i], others[j])), len(shapes))


def dropped_objects(path, complete):
    """Return the parts of the complete labels, on the imagery, that the given labels lack."""
    data = SceneDataModule(read_run(path)['inputs']['images'], complete)
    imagery = data.training_imagery
    whole = given_polygons(imagery, imagery.mosaics[0], 0).geometry.to_numpy()
    whole = (
        polygonal(shapely.intersection(whole, footprints(imagery.mosaics)[0].union_all()))
        if data.vector_labels
        else whole
    )
    given = geopandas.read_file(path, layer='labels').geometry.to_numpy()
    return whole[area_on(whole, given) < 0.5 * shapely.area(whole)]


def curve(additions, dropped):
    """Return precision and recall for each cut of the ranking."""
    shapes = additions.sort_values('score', ascending=False).geometry.to_numpy()
    area, shared = shapely.area(shapes), area_on(shapes, dropped)
    right = shared >= area / 2
    return pd.DataFrame(
        {
            'score': np.sort(additions['score'])[::-1],
            'right': right.cumsum() / np.arange(1, len(right) + 1),
            'precision by area': shared.cumsum() / area.cumsum(),
            'dropped area covered': shared.cumsum() / shapely.area(dropped).sum(),
        }
    )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('gpkg')
    parser.add_argument('complete')
    args = parser.parse_args()
    additions = geopandas.read_file(args.gpkg, layer='additions')
    table = curve(additions, dropped_objects(args.gpkg, args.complete))
    shares = [0.1, 0.25, 0.5, 0.75, 1.0]
    print(f'{len(table):,} additions')
    print(table.iloc[[int(s * len(table)) - 1 for s in shares]].set_axis(shares).round(3))
    covered = table['dropped area covered'][table['precision by area'] >= 0.75].max()
    print(f'Dropped area covered at 75% precision: {covered:.3f}')
