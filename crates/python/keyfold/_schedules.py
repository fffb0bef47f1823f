"""A Python function as a schedule that a config can hold."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyfold._native import ConfigError

MOST_STEPS = 32
SAMPLES = np.linspace(0, 1, 10_001)
#: A schedule may differ from its function by this share of the function's largest value.
TOLERANCE = 0.01
#: Values that differ by less than this share of the largest value count as equal.
ROUNDING = 1e-9


def _tidy(value: float) -> float:
    return float(f"{value:.10g}")


def schedule(function: Callable[[float], float]) -> float | dict[str, Any]:
    """Converts a function into a schedule for a config.

    >>> rate = keyfold.schedule(lambda done: 3e-4 * (1 - done) ** 2)
    >>> keyfold.train("ppo_cartpole", overrides={"ppo.learning_rate": rate})

    The function gets the fraction of the run that is done, from 0 to 1. (A Stable-Baselines3
    schedule gets the fraction that remains.) The function is sampled at 10,001 points, and is not
    called during training. Straight lines, half cosines, exponentials and steps are recognised. Any
    other function is approximated by up to 32 straight lines. Their error must be within 1% of the
    function's largest value.
    """
    values = np.array([float(function(done)) for done in SAMPLES.tolist()])
    if not np.isfinite(values).all():
        at = np.argmin(np.isfinite(values))
        raise ConfigError(f"the schedule gives {values[at]} at {SAMPLES[at]:g}, but must be finite")
    first = values[0]
    last = values[-1]
    largest = abs(values).max()
    changes = np.flatnonzero(abs(np.diff(values)) > ROUNDING * largest) + 1
    if len(changes) == 0:
        return _tidy(first)
    if len(changes) <= MOST_STEPS:
        return {"from": _tidy(first), "steps": _steps(changes, values)}
    curves = {"cosine": first + (last - first) * (0.5 - 0.5 * np.cos(math.pi * SAMPLES))}
    if first * last > 0:
        curves["exponential"] = first * (last / first) ** SAMPLES
    for name, curve in curves.items():
        if abs(curve - values).max() <= ROUNDING * largest:
            return {"from": _tidy(first), "to": _tidy(last), "curve": name}
    corners = _corners(values, largest)
    if len(corners) == 1:
        return {"from": _tidy(first), "to": _tidy(last)}
    return {"from": _tidy(first), "curve": "linear", "steps": _steps(corners, values)}


def _steps(places: NDArray[np.intp], values: NDArray[np.float64]) -> list[dict[str, float]]:
    return [{"at": _tidy(SAMPLES[at]), "to": _tidy(values[at])} for at in places]


def _corners(values: NDArray[np.float64], largest: float) -> NDArray[np.intp]:
    """The ends of straight lines that follow `values`. A new corner goes where they fit worst."""
    corners = np.array([0, len(values) - 1])
    while True:
        errors = abs(np.interp(SAMPLES, SAMPLES[corners], values[corners]) - values)
        if errors.max() <= ROUNDING * largest or len(corners) > MOST_STEPS:
            break
        corners = np.sort(np.append(corners, errors.argmax()))
    if errors.max() > TOLERANCE * largest:
        raise ConfigError(
            f"the schedule changes too often: {MOST_STEPS} straight lines miss it by "
            f"{errors.max():.3g} at {SAMPLES[errors.argmax()]:g} of the run; use a simpler one"
        )
    return corners[1:]
