"""`make_dataset`, whose results Minari itself reads."""

import io
import os

import gymnasium
import minari
import numpy as np
import pandas
import pytest
from gymnasium import spaces

import keyfold

CSV = """day,level,price,valve,profit,empty
mon,1,10,0.1,1,False
mon,2,20,0.2,2,False
mon,3,30,0.3,3,False
tue,4,40,0.4,4,False
tue,5,50,0.5,5,True
wed,6,60,0.6,6,False
"""


def columns(text=CSV, **changes):
    frame = pandas.read_csv(io.StringIO(text))
    return {
        "observations": frame[["level", "price"]],
        "actions": frame["valve"],
        "rewards": frame["profit"],
        "terminations": frame["empty"],
        "episodes": frame["day"],
        "action_space": spaces.Box(0, 1, (1,)),
    } | changes


def episodes_of(path):
    return list(minari.MinariDataset(path / "data").iterate_episodes())


def test_rows_become_episodes_and_a_cut_off_row_gives_only_its_observation():
    monday, tuesday = episodes_of(keyfold.make_dataset("data/plant-v0", **columns()))
    assert monday.observations.tolist() == [[1, 10], [2, 20], [3, 30]]
    assert monday.actions == pytest.approx(np.array([[0.1], [0.2]]))
    assert (monday.terminations.tolist(), monday.truncations.tolist()) == ([0, 0], [0, 1])
    assert tuesday.observations.tolist() == [[4, 40], [5, 50], [5, 50]]
    assert tuesday.rewards.tolist() == [4, 5]
    assert (tuesday.terminations.tolist(), tuesday.truncations.tolist()) == ([0, 1], [0, 0])
    assert os.listdir("data") == ["plant-v0"]


def test_with_next_observations_every_row_is_a_step():
    levels = np.arange(1, 7)
    parts = lambda levels: {"level": levels, "day": levels % 2}  # noqa: E731
    space = spaces.Dict(level=spaces.Box(0, 9, (1,)), day=spaces.Discrete(2))
    given = columns(observations=parts(levels), observation_space=space)
    episodes = episodes_of(keyfold.make_dataset("d", next_observations=parts(levels + 1), **given))
    levels_of = [episode.observations["level"].ravel().tolist() for episode in episodes]
    assert levels_of == [[1, 2, 3, 4], [4, 5, 6], [6, 7]]
    with pytest.raises(ValueError, match="row 0 of `next_observations`.*not the next row's"):
        keyfold.make_dataset("e", next_observations=parts(levels + 2), **given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (columns(CSV.replace(",40,", ",,")), "row 3 of `observations`.*missing"),
        (columns(CSV.replace(",40,", ",forty,")), "row 3 of `observations` has 'forty'"),
        (columns(CSV.replace("0.5", "1.5")), r"row 4 of `actions` is \[1.5\], which is outside"),
        (columns(CSV.replace("wed", "mon")), "row 5 of `episodes` returns to mon"),
        (columns(CSV.replace("wed", "")), "row 5 of `episodes`.*needs a label"),
        (columns(rewards=[1, 2]), "`observations` has 6 rows, but `rewards` has 2"),
        (columns(action_space=spaces.Discrete(2)), "row 0 of `actions` is 0.1.*only integers"),
        (columns(action_space=spaces.Box(0, 1, (2,))), r"needs \(2,\)"),
        (columns(terminations=[0, 0, 2, 0, 0, 0]), "row 2 of `terminations`"),
        (columns(episodes=range(6), terminations=None), "pass `next_observations`"),
    ],
)
def test_a_bad_column_is_named_and_nothing_is_written(given, message):
    with pytest.raises(ValueError, match=message):
        keyfold.make_dataset("data", **given)
    assert not os.listdir()


class Sign(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([self.np_random.choice([-1, 1])])
        return self.seen, {"action_mask": np.array([1, 1, 0])}

    def step(self, action):
        return self.seen, float(action == (self.seen[0] > 0)), True, False, {}


def test_a_run_learns_from_the_logs_and_is_scored_in_an_environment_that_comes_later():
    seen = np.random.default_rng(0).normal(size=200)
    path = keyfold.make_dataset(
        "signs",
        observations=seen,
        actions=seen > 0,
        rewards=np.ones(200),
        action_masks=np.tile([True, True, False], (200, 1)),
        action_space=Sign.action_space,
    )
    with pytest.raises(FileExistsError):
        keyfold.make_dataset(path, **columns())
    run = keyfold.train({"algorithm": "bc", "dataset": path, "total_steps": 300}, progress=False)
    assert keyfold.Run(run.path, env=lambda: Sign()).evaluate(20).eval_return == 1
