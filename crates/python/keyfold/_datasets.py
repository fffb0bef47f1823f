"""Minari's datasets, to and from our episodes."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from keyfold._dataset_rewards import recorded_under, reward_rule
from keyfold._masks import MASK, mask_in
from keyfold._points import Interface, from_bytes, nested, to_bytes
from keyfold._source import Source
from keyfold._spaces import Layout, Notation, Part, leaves
from keyfold._values import decode

try:
    import h5py  # noqa: F401
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage
except ImportError as error:
    raise ImportError(f"{error}; datasets need keyfold's `data` extra") from error

#: The bytes of each observation, each mask and each action, the rewards, and the terminations.
Episode = tuple[list[bytes], list[bytes], list[bytes], list[float], list[bool]]


#: A valid id. Minari lists no dataset at all while its folder holds an invalid id.
DATASET_ID = re.compile(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+")


def open_dataset(folder: str) -> tuple[Mapping[str, Any], MinariStorage]:
    """The metadata and the episodes of the dataset whose files are in `folder`."""
    metadata = MinariStorage.read_raw_metadata(folder)
    # Without the spaces, Minari would run whatever code the dataset names as its environment.
    if {"observation_space", "action_space"} - metadata.keys():
        raise ValueError("its metadata does not have its spaces; save it with a newer Minari")
    return metadata, MinariStorage.read(folder)


def read(source: Source, folder: str, described: str, layouts: Sequence[Any]) -> Iterator[Episode]:
    """`layouts` describes the environment's observations and its actions."""
    interface = Interface(json.loads(described))
    metadata, storage = open_dataset(folder)
    space = storage.observation_space
    key = None
    if isinstance(space, spaces.Dict) and not interface.observations[0].own.path:
        key = _only_part_like(space, interface.observations[0].own)
    seen = space if key is None else space[key]
    _check_space("observations", seen, interface.observations, layouts[0])
    _check_space("actions", storage.action_space, interface.actions, layouts[1])
    reward_layers = source.training_reward_layers
    convert_reward = float if reward_layers is None else reward_rule(metadata, reward_layers)
    episodes = storage.get_episodes(range(storage.total_episodes))
    return (_packed(episode, interface, key, convert_reward) for episode in episodes)


def _only_part_like(space: spaces.Dict, own: Notation) -> str | None:
    """A wrapper such as MiniGrid's `ImgObsWrapper` shows one part of what the dataset has."""
    form = tuple(own.shape), own.dtype
    keys = [key for key, part in space.items() if (part.shape, str(part.dtype)) == form]
    return keys[0] if len(keys) == 1 else None


def _check_space(what: str, space: Space[Any], parts: list[Part], layouts: Sequence[Any]) -> None:
    """The dataset may have further parts of an observation, which the environment leaves out."""

    def form(own: Notation) -> tuple[Any, ...]:
        # Flags are integers as an action, and floats as an observation.
        return (own.shape, own.classes, own.start) if "discrete" in own.kind else (own.shape,)

    theirs = {tuple(path): leaf for leaf, path in leaves(space, [])}
    is_alike = what == "observations" or len(theirs) == len(parts)
    for part in parts:
        leaf = theirs.get(tuple(part.own.path))
        is_alike &= leaf is not None and form(Notation.of(leaf, [], None)) == form(part.own)
    if not is_alike:
        ours = nested([(it.own.path, it.own.classes or f"shape {it.shape}") for it in parts])
        raise ValueError(f"its {what} are {space}, but the environment's are of {ours}")
    for part, layout in zip(parts, layouts, strict=True):
        given = theirs[tuple(part.own.path)]
        if isinstance(given, spaces.Box) and not _has_bounds_of(given, part, Layout(*layout), what):
            low = min(Layout(*layout).low)
            high = max(Layout(*layout).high)
            name = f"`{part.name}` " if part.name else ""
            raise ValueError(
                f"its {name}{what} are {given}, but the environment's are Box({low}, {high})"
            )


def _has_bounds_of(given: spaces.Box, part: Part, layout: Layout, what: str) -> bool:
    if layout.kind != "box":
        return True
    theirs = np.array(
        [ends.transpose(part.own.axes).ravel() for ends in (given.low, given.high)], float
    )
    ours = np.array([layout.low, layout.high])
    if theirs.shape != ours.shape:
        # The environment's observations are a stack of frames.
        theirs, ours = (np.array([ends[0].min(), ends[1].max()]) for ends in (theirs, ours))
    # An observation with no bounds says nothing of its units.
    is_open = (np.maximum(abs(theirs), abs(ours)) > 1e30) & (what == "observations")
    return bool(np.all(np.isclose(theirs, ours) | is_open))


def _packed(
    episode: Mapping[str, Any],
    interface: Interface,
    key: str | None,
    convert_reward: Callable[[float], float],
) -> Episode:
    if len(episode["rewards"]) == 0:
        return [], [], [], [], []
    if len(early := np.flatnonzero(np.ravel(episode["truncations"])[:-1])):
        raise ValueError(
            f"step {early[0]} is truncated, but the episode goes on; store what follows a "
            "truncation as an episode of its own"
        )
    observations = episode["observations"]
    masks = mask_in(episode["infos"])
    masks = mask_in(observations) if masks is None else masks
    return (
        to_bytes(
            interface.observations,
            observations if key is None else observations[key],
            "observations",
        ),
        [] if masks is None else [row.tobytes() for row in interface.action.flags(masks)],
        to_bytes(interface.actions, episode["actions"], "actions"),
        list(map(convert_reward, np.ravel(episode["rewards"]).astype(float).tolist())),
        np.ravel(episode["terminations"]).astype(bool).tolist(),
    )


def _space_of(part: Part, layout: Layout) -> Space[Any]:
    own = part.own
    dtype: Any = np.dtype(own.dtype)
    if own.kind == "discrete":
        return spaces.Discrete(own.classes[0], start=own.start[0])
    if own.kind == "multi_binary":
        return spaces.MultiBinary(own.shape[0] if len(own.shape) == 1 else own.shape)
    if own.kind == "multi_discrete":
        counts, start = (np.reshape(it, own.shape) for it in (own.classes, own.start))
        return spaces.MultiDiscrete(counts, dtype, start=start)
    ends = [np.broadcast_to(it, np.prod(own.shape, dtype=int)) for it in (layout.low, layout.high)]
    if dtype.kind in "iu":
        # As floats, the type's own limits may have been rounded up.
        limits = np.iinfo(dtype)
        ends = [np.clip(it, limits.min, np.nextafter(limits.max + 1.0, 0)) for it in ends]
    low, high = (part.unpack(it, ()) for it in ends)
    return spaces.Box(low, high, dtype=dtype)


def _nested_space(parts: list[Part], layouts: Sequence[Any]) -> Space[Any]:
    def space(tree: Any) -> Any:
        if isinstance(tree, dict):
            return spaces.Dict([(key, space(inner)) for key, inner in tree.items()])
        return spaces.Tuple(map(space, tree)) if isinstance(tree, tuple) else tree

    pairs = zip(parts, layouts, strict=True)
    joined: Space[Any] = space(
        nested([(it.own.path, _space_of(it, Layout(*of))) for it, of in pairs])
    )
    return joined


def _played_in(source: Source, config: Mapping[str, Any]) -> tuple[str, Any, Any]:
    """The name, the options and the wrappers of the environment of a config's evaluations."""
    name = source.evaluation_name()
    own = config["eval"]
    if name is None:
        return config["env"], config["env_options"], config["wrappers"]
    return (
        name,
        own["env_options"],
        config["wrappers"] if own["wrappers"] is None else own["wrappers"],
    )


def _spec_of(name: str, options: Any, wrappers: Any, max_steps: int | None) -> Any:
    """What `recover_environment` makes, if Gymnasium can make it from its id alone."""
    family, _, id = name.partition(":")
    if family != "gymnasium" or wrappers or id not in gymnasium.registry:
        return None
    spec = gymnasium.spec(id)
    options = dict(decode(options))
    limits = options.pop("max_episode_steps", spec.max_episode_steps), max_steps
    limit = min(filter(None, limits), default=None)
    spec = dataclasses.replace(spec, kwargs=spec.kwargs | options, max_episode_steps=limit)
    # JSON cannot hold a class that an id was registered with, or an option such as an array.
    with contextlib.suppress(TypeError, ValueError):
        spec.to_json()
        return spec
    return None


def _id_of(out: Path) -> str:
    """In Minari's own folder, a dataset's id is its path. Elsewhere it is made from its name."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari/datasets")).resolve()
    if not out.resolve().is_relative_to(root):
        name = re.sub(r"[^-\w]", "_", out.name)
        return name if DATASET_ID.fullmatch(name) else f"{name}-v0"
    id = out.resolve().relative_to(root).as_posix()
    if not DATASET_ID.fullmatch(id):
        raise ValueError(
            f"in Minari's own folder it would have the id `{id}`, but an id is NAME-vN or "
            "NAMESPACE/NAME-vN with no dots or spaces, such as `swings-v0`"
        )
    return id


def new_storage(
    folder: str | Path,
    out: Path,
    own_spaces: tuple[Space[Any], Space[Any]],
    spec: Any,
    metadata: Mapping[str, Any],
) -> MinariStorage:
    """An empty dataset in `folder`, which will be moved into `out`."""
    identity = {"dataset_id": _id_of(out), "minari_version": minari.__version__}
    storage = MinariStorage.new(folder, *own_spaces, spec, jpeg_encoding=False)
    storage.update_metadata(identity | dict(metadata))
    return storage


class Writer:
    def __init__(
        self, source: Source, folder: str, described: str, layouts: Sequence[Any], about: str
    ) -> None:
        self._interface = own = Interface(json.loads(described))
        out, config, random = (json.loads(about)[key] for key in ("out", "config", "random"))
        name, options, wrappers = _played_in(source, config)
        spec = _spec_of(name, options, wrappers, config["eval"]["max_steps"])
        observations, actions = map(_nested_space, [own.observations, own.actions], layouts)
        share = f", and at random in {random:.0%} of the episodes" if random else ""
        metadata = {
            "algorithm_name": config["algorithm"],
            "description": f"{name}, played by a policy of keyfold{share}.",
            **recorded_under(source.evaluation_reward_layers),
        }
        self._storage = new_storage(folder, Path(out), (observations, actions), spec, metadata)

    def add(
        self,
        observations: list[bytes],
        masks: list[bytes],
        actions: list[bytes],
        rewards: list[float],
        terminated: list[bool],
    ) -> None:
        own = self._interface
        steps = len(rewards)
        flags = np.frombuffer(b"".join(masks), np.int8)
        episode = EpisodeBuffer(
            observations=from_bytes(own.observations, b"".join(observations), steps + 1),
            actions=from_bytes(own.actions, b"".join(actions), steps),
            # h5py would look at each item of a list.
            rewards=np.array(rewards),
            terminations=np.array(terminated),
            truncations=(np.arange(steps) == steps - 1) & (not terminated[-1]),
            infos={MASK: flags.reshape(steps + 1, -1)} if masks else {},
        )
        self._storage.update_episodes([episode])
