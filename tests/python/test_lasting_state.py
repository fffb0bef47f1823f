"""What outlives an episode is restored unasked, or the resume says that it is not exact."""

import collections
import itertools
import json
import random
import shutil
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from toy_envs import BRIEF, Wage, interrupted_throughout

import keyfold

CONFIG = BRIEF | {"total_steps": 384, "eval": {"every": 128, "episodes": 2}}
CALLS = 0


def with_state(setup, bonus):
    """A wrapper whose state `setup` makes, and which adds `bonus` to each reward."""

    class Lasting(gymnasium.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            vars(self).update(setup())

        def step(self, action):
            seen, reward, *rest = self.env.step(action)
            return seen, reward + action * bonus(self, int(seen[0])), *rest

    return lambda: Lasting(Wage())


def count_steps(env, _):
    env.count += 1
    return env.count > 100


def count_visits(env, day):
    env.visits[day] += 1
    return 1 / env.visits[day]


def keep_recent(env, day):
    env.recent.append(day)
    return sum(env.recent)


def climb(env, day):
    env.curriculum.level += day == 10
    return env.curriculum.level


def gust(env, _):
    return env.source.random() < 0.01


RESTORED = {
    "a count of steps": (lambda: {"count": 0}, count_steps),
    "a Counter": (lambda: {"visits": collections.Counter()}, count_visits),
    "a large array": (lambda: {"visits": np.zeros(5000)}, count_visits),
    "a deque": (lambda: {"recent": collections.deque(maxlen=13)}, keep_recent),
    "an object": (lambda: {"curriculum": types.SimpleNamespace(level=0)}, climb),
    "a Generator": (lambda: {"source": np.random.default_rng(3)}, gust),
    "a RandomState": (lambda: {"source": np.random.RandomState(3)}, gust),
    "a Random": (lambda: {"source": random.Random(3)}, gust),
}


def inexact(run):
    return json.loads((run.path / "manifest.json").read_text())["inexact_resumes"]


def stopped_and_resumed(make, config=CONFIG):
    run = keyfold.train(config, make, callback=lambda progress: progress.steps >= 128)
    return run.resume()


@pytest.mark.parametrize("kind", RESTORED)
@pytest.mark.parametrize("is_vector", [False, True])
def test_attributes_that_outlive_an_episode_are_restored(kind, is_vector):
    make = with_state(*RESTORED[kind])
    source = {"env": make}
    if is_vector:
        source = {"vector_env": lambda count: gymnasium.vector.SyncVectorEnv([make] * count)}
    unbroken, broken = keyfold.train(CONFIG, **source), interrupted_throughout(CONFIG, **source)
    assert (broken.digest, inexact(broken)) == (unbroken.digest, [])
    scores = [[it.get("eval/mean_reward") for it in run.metrics] for run in (broken, unbroken)]
    assert scores[0] == scores[1]


def count_globally(env, _):
    global CALLS
    CALLS += 1
    return CALLS < 0


UNRESTORED = {
    "`Lasting.ticks`": (lambda: {"ticks": itertools.count()}, lambda env, _: next(env.ticks) < 0),
    "`Lasting.bonus.CALLS`": (dict, count_globally),
    "global generator": (dict, lambda *_: np.random.rand() < 0),
}


@pytest.mark.parametrize("name", UNRESTORED)
def test_state_that_cannot_be_restored_is_named(name):
    with pytest.warns(UserWarning, match=f"{name}.* could not be restored"):
        assert inexact(stopped_and_resumed(with_state(*UNRESTORED[name]))) == [128]


@pytest.mark.filterwarnings("ignore")
def test_a_reset_that_seeds_the_global_generator_resumes_exactly():
    class Global(Wage):
        def reset(self, *, seed=None, options=None):
            np.random.seed(seed)
            super().reset(seed=seed)
            return np.float32([np.random.rand()]), {}

    run = stopped_and_resumed(Global)
    assert (run.digest, inexact(run)) == (keyfold.train(CONFIG, Global).digest, [])


def test_np_random_may_be_a_random_state_of_the_environments_own():
    class Adapted(Wage):
        np_random = None

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.np_random = np.random.RandomState(seed)
            return np.float32([self.np_random.rand()]), {}

    run = stopped_and_resumed(Adapted)
    assert (run.digest, inexact(run)) == (keyfold.train(CONFIG, Adapted).digest, [])


@pytest.mark.filterwarnings("ignore")
def test_data_that_the_program_shares_is_never_written():
    prices, levels = np.arange(40.0), [{"pay": 1}, {"pay": 2}]

    class Windowed(Wage):
        def step(self, action):
            start = self.np_random.integers(30)
            self.window, self.level = prices[start : start + 5], levels[start % 2]
            return super().step(action)

    run = stopped_and_resumed(Windowed)
    assert np.array_equal(prices, np.arange(40.0)) and levels == [{"pay": 1}, {"pay": 2}]
    assert (run.digest, inexact(run)) == (keyfold.train(CONFIG, Windowed).digest, [])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("is_noisy_at_reset", "repeated"), [(True, 0), (False, 1)])
def test_hardware_does_not_repeat_its_moves(is_noisy_at_reset, repeated):
    events, noise = [], random.SystemRandom()

    class Arm(Wage):
        def reset(self, *, seed=None, options=None):
            events.append("reset")
            return super().reset(seed=seed)[0] + is_noisy_at_reset * noise.random(), {}

        def step(self, action):
            events.append("move")
            seen, *rest = super().step(action)
            return seen - noise.random(), *rest

    # The episode under way at step 128 has had eight moves.
    config = BRIEF | {"num_envs": 1, "total_steps": 160, "eval": {"episodes": 0}}
    run = keyfold.train(config, Arm, callback=lambda progress: progress.steps >= 128)
    events.clear()
    assert inexact(run.resume()) == [128] and events.count("move") == repeated + 32


class Scene:
    """It stands for a simulator, which hands out numbers for its bodies."""

    def __init__(self):
        self.state = bytearray(1000)

    def load(self):
        body = self.state.index(0)
        self.state[body] = 1
        return body

    def remove(self, body):
        assert self.state[body] == 1
        self.state[body] = 2


class OneCube(Wage):
    def __init__(self):
        super().__init__()
        self.scene, self.cube = Scene(), None

    def reset(self, **options):
        self.replace_cube()
        return super().reset(**options)

    def replace_cube(self):
        if self.cube is not None:
            self.scene.remove(self.cube)
        self.cube = self.scene.load()

    def step(self, action):
        assert self.scene.state.count(1) == 1
        return super().step(action)


class ListedCubes(OneCube):
    def __init__(self):
        super().__init__()
        self.cubes = []

    def replace_cube(self):
        while self.cubes:
            self.scene.remove(self.cubes.pop())
        self.cubes.append(self.scene.load())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [OneCube, ListedCubes])
def test_handles_of_a_simulator_stay_valid_through_evaluations_and_resumes(kind):
    run = stopped_and_resumed(kind)
    assert run.metrics[-1]["step"] == 384 and inexact(run) == [128]


def test_an_evaluation_keeps_an_environment_that_only_counts_its_episodes():
    written = []

    class Logging(Wage):
        def __init__(self):
            super().__init__()
            self.episode = 0

        def reset(self, **options):
            self.episode += 1
            written.append(f"{id(self)}-{self.episode}")
            kept.add(self)
            return super().reset(**options)

    def count_made(every):
        kept.clear()
        keyfold.train(CONFIG | {"eval": {"every": every, "episodes": 2}}, Logging)
        return len(kept)

    kept = set()
    assert count_made(64) == count_made(384)


class Tally:
    __slots__ = ("steps",)
    shared = 0


def count_in_a_slot(env, _):
    env.tally.steps = getattr(env.tally, "steps", 0) + 1
    return 0


def count_in_a_class(env, _):
    Tally.shared += 1
    return 0


def keep_recent_lazily(env, day):
    if env.recent is None:
        env.recent = collections.deque(maxlen=13)
    return keep_recent(env, day)


@pytest.mark.filterwarnings("ignore:.*could not be restored", "ignore:.*did not repeat")
@pytest.mark.parametrize(
    "parts",
    [
        (lambda: {"tally": Tally()}, count_in_a_slot),
        (dict, count_in_a_class),
        (lambda: {"recent": None}, keep_recent_lazily),
    ],
)
def test_state_in_unusual_places_is_never_lost_in_silence(parts):
    assert inexact(stopped_and_resumed(with_state(*parts))) == [128]


def test_what_a_wrapper_changes_in_one_of_gymnasiums_environments_is_restored():
    class Stricter(gymnasium.Wrapper):
        def reset(self, **options):
            self.unwrapped.theta_threshold_radians *= 0.9
            return self.env.reset(**options)

    def make():
        return Stricter(gymnasium.make("CartPole-v1"))

    run = stopped_and_resumed(make)
    assert (run.digest, inexact(run)) == (keyfold.train(CONFIG, make).digest, [])


@pytest.mark.filterwarnings("ignore:.*another build")
def test_a_run_of_format_3_goes_on_with_its_counter():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/python-v3", "old")
    run = keyfold.Run("old").resume()
    assert (run.digest, inexact(run)) == (keyfold.train(run.config).digest, [])
