"""What stands in for the environment of an offline run that has only a dataset."""

from pathlib import Path
from typing import Any, NoReturn

import gymnasium

from keyfold import _native
from keyfold._datasets import open_dataset
from keyfold._masks import MASK, mask_in
from keyfold._points import mapped


class DatasetSpaces(gymnasium.Env[Any, Any]):
    """Has the spaces of a Minari dataset, and starts with its first observation and mask."""

    def __init__(self, folder: str) -> None:
        if not Path(folder).is_dir():
            raise _native.ConfigError(
                f"the run takes its spaces from the dataset in {folder}, which is gone; put it back"
            )
        _, storage = open_dataset(folder)
        self.observation_space = storage.observation_space
        self.action_space = storage.action_space
        if not storage.total_episodes:
            raise ValueError("the dataset has no episodes")
        [episode] = storage.get_episodes([0])
        masks = mask_in(episode["infos"])
        self._observation = mapped(lambda steps: steps[0], episode["observations"])
        self._info = {} if masks is None else {MASK: masks[0]}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observation, self._info

    def step(self, action: Any) -> NoReturn:
        raise ValueError("a dataset cannot be played in; name an environment in `env`")
