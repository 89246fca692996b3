"""Places for a new config, in the order in which to try them.

Shapes: m places, c centres, d settings.
"""

from collections.abc import Callable, Iterator

import numpy as np

from capsweep.search.cube import Array, Cube
from capsweep.search.curves import Point
from capsweep.study.space import count_points, every_point

_SOBOL_POINTS = 1024
_MOST_LISTED = 10_000
_SCATTERED = 150
_OVERHANG = 1.8  # puts nearly half of the scattered values at an end of their ranges
_CENTRES = 4
_NEIGHBOURS = 80
_RADII = (0.3, 0.15)


def evenly_spread(cube: Cube, seed: int) -> Iterator[Point]:
    """The centre, a Sobol sequence, and then every point of a small space."""
    from scipy.stats import qmc  # slow to load, and a report proposes nothing

    yield cube.config(cube.snapped(np.full((1, cube.settings), 0.5))[0])
    sobol = qmc.Sobol(cube.settings, seed=seed)
    yield from map(cube.config, cube.spread(sobol.random(_SOBOL_POINTS)))
    axes = {key: domain.values or domain.extremes() for key, domain in cube.space.items()}
    if count_points(cube.space, axes) <= _MOST_LISTED:
        yield from every_point(cube.space, axes)


def promising(
    cube: Cube, worth_of: Callable[[Array], Array], leader_cd: Array, rng: np.random.Generator
) -> Iterator[Point]:
    """Of scattered places, the leaders' neighbours, and ever closer ones of the best of those."""
    uniform_md = rng.random((_SCATTERED, cube.settings))
    scattered = cube.spread((0.5 + _OVERHANG * (uniform_md - 0.5)).clip(0, 1))
    place_md = np.concatenate([scattered, _neighbours(cube, leader_cd, _RADII[0], rng)])
    worth_m = worth_of(place_md)
    for radius in _RADII:
        near = _neighbours(cube, place_md[np.argsort(-worth_m, kind="stable")], radius, rng)
        place_md = np.concatenate([place_md, near])
        worth_m = np.append(worth_m, worth_of(near))
    return map(cube.config, place_md[np.argsort(-worth_m, kind="stable")])


def _neighbours(cube: Cube, leader_cd: Array, radius: float, rng: np.random.Generator) -> Array:
    """Each moves about half of the settings. Now and then one jumps, as a listed value must."""
    shape = (_NEIGHBOURS, cube.settings)
    place_md = rng.choice(leader_cd[:_CENTRES], _NEIGHBOURS)
    moves_md = rng.random(shape) < max(0.5, 1 / cube.settings)
    place_md = place_md + moves_md * rng.normal(0, radius, shape)
    jumps_md = rng.random(shape) < 0.25 / cube.settings
    return cube.snapped(np.where(jumps_md, cube.spread(rng.random(shape)), place_md))
