"""Places for a new config, the most promising first.

Shapes: m places, d settings.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.stats import qmc

from capsweep.search.cube import Array, Cube
from capsweep.search.knobs import P

_SOBOL_POINTS = 1024
_SCATTERED = 200
_NEIGHBOURS = 80
_LEADERS = 4
_RADII = (0.3, 0.15, 0.05)
_MOST_LISTED = 10_000


def expected_gain(mean_m: Array, deviation_m: Array, rival: float | Array) -> Array:
    """By how much a normal value is expected to lie below `rival`, counting 0 if it does not."""
    deviation_m = np.maximum(deviation_m, 1e-9)
    lead_m = (rival - mean_m) / deviation_m
    density_m = np.exp(-(lead_m**2) / 2) / math.sqrt(2 * math.pi)
    return deviation_m * (lead_m * special.ndtr(lead_m) + density_m)


def evenly_spread(cube: Cube, seed: int) -> Iterator[Array]:
    """A Sobol sequence, and then every point, if they are few."""
    sobol = qmc.Sobol(cube.settings, seed=seed)
    yield from cube.spread(sobol.random(_SOBOL_POINTS))
    axes = [domain.values or () for domain in cube.space.values()]
    if math.prod(map(len, axes)) <= _MOST_LISTED:
        for values in itertools.product(*axes):
            yield cube.places([dict(zip(cube.space, values, strict=True))])[0]


def promising(cube: Cube, worth, leader_cd: Array, rng: np.random.Generator) -> Array:
    """By their worth, among random places and ever closer neighbours of the best."""
    scattered = cube.spread(rng.random((P["scattered"], cube.settings)))
    if P["edges"]:
        scattered = cube.snapped(0.5 + (scattered - 0.5) * (1 + P["edges"]))
    place_md = np.concatenate([scattered, _neighbours(cube, leader_cd[:_LEADERS], _RADII[0], rng)])
    worth_m = worth(place_md)
    for radius in _RADII[:P["rounds"]]:
        centres = place_md[np.argsort(-worth_m)[:_LEADERS]]
        near = _neighbours(cube, centres, radius, rng)
        place_md = np.concatenate([place_md, near])
        worth_m = np.append(worth_m, worth(near))
    return place_md[np.argsort(-worth_m, kind="stable")]


def _neighbours(cube: Cube, centre_cd: Array, radius: float, rng: np.random.Generator) -> Array:
    """Each moves about half of the settings. Now and then one jumps, as a listed value must."""
    shape = (_NEIGHBOURS, cube.settings)
    place_md = centre_cd[rng.integers(len(centre_cd), size=_NEIGHBOURS)]
    moves_md = rng.random(shape) < max(0.5, 1 / cube.settings)
    place_md = place_md + moves_md * rng.normal(0, radius, shape)
    jumps_md = rng.random(shape) < 0.25 / cube.settings
    return cube.snapped(np.where(jumps_md, cube.spread(rng.random(shape)), place_md))
