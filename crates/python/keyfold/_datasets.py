"""Minari's datasets, to and from our episodes."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from keyfold._points import Interface, from_bytes, nested, to_bytes
from keyfold._spaces import MASK, Layout, Notation, Part, leaves, mask_in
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


def read(folder: str, described: str, actions: Sequence[Any]) -> Iterator[Episode]:
    interface = Interface(json.loads(described))
    # Without them, Minari would run whatever code the dataset names as its environment.
    if {"observation_space", "action_space"} - MinariStorage.read_raw_metadata(folder).keys():
        raise ValueError("its metadata does not have its spaces; save it with a newer Minari")
    storage = MinariStorage.read(folder)
    _check_shapes("observations", storage.observation_space, interface.observations)
    _check_shapes("actions", storage.action_space, interface.actions)
    theirs = {tuple(path): space for space, path in leaves(storage.action_space, [])}
    for part, layout in zip(interface.actions, actions, strict=True):
        ours, given = _space_of(part, Layout(*layout)), theirs[tuple(part.own.path)]
        if isinstance(given, spaces.Box) and isinstance(ours, spaces.Box):
            if not np.allclose([given.low, given.high], [ours.low, ours.high]):
                raise ValueError(f"its actions are {given}, but the environment's are {ours}")
    return (_packed(it, interface) for it in storage.get_episodes(range(storage.total_episodes)))


def _check_shapes(what: str, space: Space[Any], parts: list[Part]) -> None:
    def form(own: Notation) -> tuple[Any, ...]:
        # Flags are integers as an action, and floats as an observation.
        return (own.shape, own.classes, own.start) if "discrete" in own.kind else (own.shape,)

    theirs = {str(path): form(Notation.of(leaf, path, None)) for leaf, path in leaves(space, [])}
    if theirs != {str(part.own.path): form(part.own) for part in parts}:
        ours = nested([(it.own.path, it.own.classes or f"shape {it.shape}") for it in parts])
        raise ValueError(f"its {what} are {space}, but the environment's are of {ours}")


def _packed(episode: Mapping[str, Any], interface: Interface) -> Episode:
    if len(episode["rewards"]) == 0:
        return [], [], [], [], []
    masks = mask_in(episode["infos"])
    masks = mask_in(episode["observations"]) if masks is None else masks
    return (
        to_bytes(interface.observations, episode["observations"], "observations"),
        [] if masks is None else [row.tobytes() for row in interface.action.flags(masks)],
        to_bytes(interface.actions, episode["actions"], "actions"),
        np.ravel(episode["rewards"]).astype(float).tolist(),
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


def _whole_space(parts: list[Part], layouts: Sequence[Any]) -> Space[Any]:
    def space(tree: Any) -> Any:
        if isinstance(tree, dict):
            return spaces.Dict([(key, space(inner)) for key, inner in tree.items()])
        return spaces.Tuple(map(space, tree)) if isinstance(tree, tuple) else tree

    pairs = zip(parts, layouts, strict=True)
    whole: Space[Any] = space(
        nested([(it.own.path, _space_of(it, Layout(*of))) for it, of in pairs])
    )
    return whole


def _spec_of(config: Mapping[str, Any]) -> Any:
    """What `recover_environment` makes, if Gymnasium can make it from its id alone."""
    family, _, id = config["env"].partition(":")
    if family != "gymnasium" or config["wrappers"] or id not in gymnasium.registry:
        return None
    spec, options = gymnasium.spec(id), dict(decode(config["env_options"]))
    limit = options.pop("max_episode_steps", spec.max_episode_steps)
    return dataclasses.replace(spec, kwargs=spec.kwargs | options, max_episode_steps=limit)


class Writer:
    def __init__(self, folder: str, described: str, layouts: Sequence[Any], about: str) -> None:
        self._interface = own = Interface(json.loads(described))
        out, config, random = (json.loads(about)[key] for key in ("out", "config", "random"))
        observations, actions = map(_whole_space, [own.observations, own.actions], layouts)
        self._storage = MinariStorage.new(
            folder, observations, actions, _spec_of(config), jpeg_encoding=False
        )
        # Among Minari's own, a dataset's id is its path.
        root = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari/datasets"))
        root = root.absolute() if Path(out).is_relative_to(root.absolute()) else Path(out).parent
        share = f", and at random in {random:.0%} of the episodes" if random else ""
        self._storage.update_metadata(
            {
                "dataset_id": Path(out).relative_to(root).as_posix(),
                "minari_version": minari.__version__,
                "algorithm_name": config["algorithm"],
                "description": f"{config['env']}, played by a policy of keyfold{share}.",
            }
        )

    def add(
        self,
        observations: list[bytes],
        masks: list[bytes],
        actions: list[bytes],
        rewards: list[float],
        terminated: list[bool],
    ) -> None:
        own, steps = self._interface, len(rewards)
        flags = np.frombuffer(b"".join(masks), np.int8)
        episode = EpisodeBuffer(
            observations=from_bytes(own.observations, b"".join(observations), steps + 1),
            actions=from_bytes(own.actions, b"".join(actions), steps),
            rewards=rewards,
            terminations=terminated,
            truncations=[False] * (steps - 1) + [not terminated[-1]],
            infos={MASK: flags.reshape(steps + 1, -1)} if masks else {},
        )
        self._storage.update_episodes([episode])
