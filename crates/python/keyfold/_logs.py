"""From logged steps to a Minari dataset."""

# `help` then shows the short names of the types.
from __future__ import annotations

import tempfile
from collections.abc import Mapping
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from keyfold._arrays import convert
from keyfold._masks import MASK, allowed
from keyfold._points import mapped
from keyfold._run import Place


def make_dataset(
    path: Place,
    *,
    observations: Any,
    actions: Any,
    rewards: Any,
    terminations: Any = None,
    truncations: Any = None,
    episodes: Any = None,
    next_observations: Any = None,
    action_masks: Any = None,
    observation_space: Space[Any] | None = None,
    action_space: Space[Any],
) -> Path:
    """Writes logged steps as a Minari dataset in the new folder `path`, and returns that path.

    >>> keyfold.make_dataset(
    ...     "data/plant-v0",
    ...     observations=frame[["level", "price"]],
    ...     actions=frame["valve"],
    ...     rewards=frame["profit"],
    ...     episodes=frame["day"],
    ...     action_space=gymnasium.spaces.Box(0, 1, (1,)),
    ... )

    Each data argument has one row for each step, in time order. It may be an array, a list, or one
    or more columns of a data frame. For a `Dict` space, give a dictionary with an entry for each
    part. This function needs the package's `data` extra.

    Args:
        path: The dataset's folder, which must not exist yet.
        observations: What was observed before each action.
        actions: The actions.
        rewards: The reward that followed each action.
        terminations: Whether the task itself ended with the step, so that nothing more could be
            earned.
        truncations: Whether the episode was only cut off after the step, as by a time limit.
        episodes: A label for each row, such as its date. An episode is cut off where the label
            changes, and at the last row.
        next_observations: What was observed after each action. Without it, the next row's
            observation is used. If an episode was cut off, its last row then has no next
            observation. So that row's observation is kept, but its action and reward are dropped.
        action_masks: For each row, a flag for each discrete action that was allowed.
        observation_space: The space of the observations. The default is an unbounded `Box`. If an
            observation consists of bytes and has two or three axes, the default is an image.
        action_space: The space of the actions. The logs cannot show its bounds, so it is required.

    Raises:
        ValueError: If a value is missing or outside its space. The message names the row, counted
            from 0, and nothing is written.
    """
    # Minari is an extra, so it is imported only here.
    from keyfold._datasets import EpisodeBuffer, new_storage

    out = Path(path)
    if out.exists():
        raise FileExistsError(f"{out} exists already; name a new folder")
    paid = _points("rewards", rewards, spaces.Box(-np.inf, np.inf, ()), None)
    count = len(paid)
    if observation_space is None:
        observation_space = _space_of("observations", observations)
    seen = _points("observations", observations, observation_space, count)
    taken = _points("actions", actions, action_space, count)
    terminated = _flags("terminations", terminations, count)
    is_last = terminated | _flags("truncations", truncations, count) | _label_ends(episodes, count)
    after = None
    if next_observations is not None:
        after = _points("next_observations", next_observations, observation_space, count)
        _check_continuity(seen, after, is_last)
    masks = None if action_masks is None else _masks(action_masks, action_space, taken, count)

    def episode(start: int, end: int) -> EpisodeBuffer | None:
        # A terminal observation has no value, so the one before it can stand in for it.
        stop = end if after is not None or terminated[end - 1] else end - 1
        if stop == start:
            return None
        rows = [*range(start, stop), end - 1]
        shown = mapped(itemgetter(rows), seen)
        for own, last in zip(_arrays(shown), _arrays(after), strict=False):
            own[-1] = last[end - 1]
        own_masks = None if masks is None else masks[rows]
        if own_masks is not None and stop == end:
            own_masks[-1] = 1
        return EpisodeBuffer(
            observations=shown,
            actions=mapped(itemgetter(slice(start, stop)), taken),
            rewards=paid[start:stop],
            terminations=terminated[start:stop],
            truncations=(np.arange(start, stop) == stop - 1) & ~terminated[start:stop],
            infos={} if own_masks is None else {MASK: own_masks},
        )

    ends = (np.flatnonzero(is_last) + 1).tolist()
    buffers = [it for it in map(episode, [0, *ends], ends) if it is not None]
    if not buffers:
        raise ValueError(
            "every episode is one row that was cut off, so no step has a next observation; pass "
            "`next_observations`, or check `episodes` and `truncations`"
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".keyfold-draft-", dir=out.parent) as scratch:
        # Minari cannot write to a relative path.
        draft = Path(scratch, "dataset").resolve()
        draft.mkdir()
        own_spaces = observation_space, action_space
        metadata = {"description": "Logged steps.", "reward_wrappers": []}
        new_storage(draft / "data", out, own_spaces, None, metadata).update_episodes(buffers)
        draft.rename(out)
    return out


def _arrays(points: Any) -> list[NDArray[Any]]:
    found: list[NDArray[Any]] = []
    if points is not None:
        mapped(found.append, points)
    return found


def _numbers(name: str, column: Any, count: int | None) -> NDArray[Any]:
    """`column` as an array of finite numbers. A data frame's cells may themselves be arrays."""
    try:
        array = np.asarray(column)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError:
        raise ValueError(f"the rows of `{name}` differ in their shapes") from None
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"`{name}` is {column!r}, but must have a row for each step")
    if count is not None and len(array) != count:
        raise ValueError(f"`{name}` has {len(array)} rows, but `rewards` has {count}")
    if array.dtype.kind not in "buif":
        cells = np.asarray(column, object).reshape(len(array), -1)
        # One cell of text makes pandas read its whole column as text, so that cell is looked for.
        texts = ((row, it) for row, own in enumerate(cells) for it in own if not _is_number(it))
        row, cell = next(texts, (0, cells[0].tolist()))
        raise ValueError(f"row {row} of `{name}` has {cell!r}, but must have only numbers")
    _require(np.isfinite(array), name, array, "but must be finite; fill in or drop missing values")
    return array


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _require(holds: NDArray[np.bool_], name: str, array: NDArray[Any], otherwise: str) -> None:
    if not holds.all():
        row = int(np.argmin(holds.reshape(len(array), -1).all(1)))
        found = np.array2string(np.asarray(array[row]), threshold=20)
        raise ValueError(f"row {row} of `{name}` is {found}, {otherwise}")


def _space_of(name: str, column: Any) -> Space[Any]:
    if isinstance(column, Mapping):
        return spaces.Dict({key: _space_of(f"{name}.{key}", it) for key, it in column.items()})
    array = _numbers(name, column, None)
    if array.dtype == np.uint8 and array.ndim in (3, 4):
        return spaces.Box(0, 255, array.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape[1:] or (1,))


def _points(name: str, column: Any, space: Space[Any], count: int | None) -> Any:
    """`column` in the types and shapes of `space`, with the rows on the first axis."""
    if isinstance(space, spaces.Dict):
        if lacking := [key for key in space if key not in getattr(column, "keys", list)()]:
            raise ValueError(f"`{name}` has no part `{lacking[0]}`, which its space has")
        return {key: _points(f"{name}.{key}", column[key], it, count) for key, it in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(column, tuple) or len(column) != len(space):
            raise ValueError(f"`{name}` must be a tuple with a column for each part of {space}")
        parts = enumerate(space)
        return tuple(_points(f"{name}.{at}", column[at], it, count) for at, it in parts)
    low, high = _bounds(name, space)
    array = _numbers(name, column, count)
    shape = space.shape or ()
    if array[0].size != np.prod(shape) or (array.ndim > 2 and array.shape[1:] != shape):
        raise ValueError(f"a row of `{name}` has the shape {array.shape[1:]}, but needs {shape}")
    array = array.reshape(len(array), *shape)
    dtype = np.dtype(space.dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = array.astype(dtype)
        _require(np.isfinite(rounded), name, array, f"which is too large for {dtype}")
        array = rounded
    else:
        _require(array % 1 == 0, name, array, f"but {space} has only integers")
    _require((low <= array) & (array <= high), name, array, f"which is outside {space}")
    return convert(name, array, dtype)


def _bounds(name: str, space: Space[Any]) -> tuple[Any, Any]:
    match space:
        case spaces.Box():
            return space.low, space.high
        case spaces.Discrete():
            return space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            return space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            return 0, 1
    raise TypeError(
        f"the space of `{name}` is {space!r}, but must be a Box, Discrete, MultiDiscrete, "
        "MultiBinary, Dict or Tuple"
    )


def _flags(name: str, column: Any, count: int) -> NDArray[np.bool_]:
    if column is None:
        return np.zeros(count, bool)
    flags: NDArray[np.bool_] = _points(name, column, spaces.Discrete(2), count).astype(bool)
    return flags


def _label_ends(episodes: Any, count: int) -> NDArray[np.bool_]:
    """Whether each row is the last that has its label."""
    labels = np.zeros(count) if episodes is None else np.asarray(episodes)
    if labels.shape != (count,):
        raise ValueError(f"`episodes` has the shape {labels.shape}, but `rewards` has {count} rows")
    _require(labels == labels, "episodes", labels, "but every row needs a label")
    is_last = np.append(labels[1:] != labels[:-1], True)
    ended = set()
    for row in np.flatnonzero(is_last):
        if labels[row] in ended:
            raise ValueError(
                f"row {row} of `episodes` returns to {labels[row]}, after rows of another episode; "
                "sort the rows by episode and then by time"
            )
        ended.add(labels[row])
    return is_last


def _check_continuity(seen: Any, after: Any, is_last: NDArray[np.bool_]) -> None:
    for now, later in zip(_arrays(seen), _arrays(after), strict=True):
        follows = (later == np.roll(now, -1, 0)).reshape(len(now), -1).all(1)
        remedy = (
            "which is not the next row's observation; mark the end of each episode, or for "
            "unordered transitions set every row's `truncations`"
        )
        _require(follows | is_last, "next_observations", later, remedy)


def _masks(column: Any, space: Space[Any], actions: Any, count: int) -> NDArray[np.int8]:
    if not isinstance(space, spaces.Discrete):
        raise ValueError(f"`action_masks` needs a Discrete `action_space`, not {space}")
    masks = _points("action_masks", column, spaces.MultiBinary(int(space.n)), count)
    is_allowed = allowed(masks)[np.arange(count), actions - space.start]
    _require(is_allowed, "action_masks", masks, "which rules out the action of that row")
    return np.asarray(masks, np.int8)
