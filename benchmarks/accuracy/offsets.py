"""Simulated offsets between labels and imagery. Positions and moves are complex numbers."""

import geopandas
import numpy as np
import pandas as pd
from shapely.affinity import translate

from torchgeo_aio2.sources.drop import choose
from torchgeo_aio2.sources.offsets import translated


def smooth(places, length, wavelength, seed):
    """Return moves of about one length, whose direction turns by up to 40° from place to place."""
    direction, *waves = np.exp(2j * np.pi * np.random.default_rng(seed).random(5))
    turn, stretch = (
        (phase * np.exp(2j * np.pi * (places * along).real / wavelength)).real
        for along, phase in (waves[:2], waves[2:])
    )
    return length * direction * (1 + 0.2 * stretch) * np.exp(0.7j * turn)


def simulate(kind, given, truth, ground, seed):
    """Return labels that are off the imagery. Their fields say how, and are never read by a run.

    Args:
        kind: ``smooth``, by a third of a typical side; ``halves``, as far in opposite directions;
            ``whole``, by a side; or ``single``, where a tenth are off by a third on their own and a
            twentieth have nothing under them.
        given: The labels.
        truth: All objects.
        ground: The imagery's footprints.
        seed: Of the directions and the choices.
    """
    given, rng = given[['geometry']].to_crs(given.estimate_utm_crs()), np.random.default_rng(seed)
    places = given.centroid.get_coordinates().to_numpy() @ [1, 1j]
    side, directions = given.area.median() ** 0.5, np.exp(2j * np.pi * rng.random(len(given)))
    moves = {
        'smooth': smooth(places, side / 3, 60 * side, seed),
        'halves': side / 3 * directions[0] * np.sign(places.real - np.median(places.real)),
        'whole': np.full(len(given), side * directions[0]),
        'single': side / 3 * directions * choose(len(given), 0.1, seed),
    }[kind]
    shapes = translated(given.geometry, np.column_stack([moves.real, moves.imag]))
    labels = given.set_geometry(shapes).assign(east=moves.real, north=moves.imag, absent=False)
    if kind != 'single':
        return labels
    taken, ground = (frame.to_crs(given.crs).buffer(0.01).union_all() for frame in (truth, ground))
    absent = []
    while len(absent) < round(len(given) / 20):
        shape = given.geometry.iloc[rng.integers(len(given))]
        x, y = rng.uniform(*np.reshape(ground.bounds, (2, 2))) - shape.centroid.coords[0]
        shape = translate(shape, x, y)
        if ground.contains(shape) and not taken.intersects(shape):
            absent.append(shape)
            taken |= shape
    absent = geopandas.GeoDataFrame(geometry=absent, crs=given.crs)
    return pd.concat([labels, absent.assign(east=0.0, north=0.0, absent=True)], ignore_index=True)
