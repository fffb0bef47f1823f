"""Datasets, against Minari's own reader and writer."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import yaml
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from toy_envs import Levers, Seniority, Spaced, Times, Wage, command

import keyfold

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
BRIEF = {"total_steps": 512, "eval": {"episodes": 1}}
BC = {"env": "Pendulum-v1", "algorithm": "bc", "dataset": "swings-v0", **BRIEF}


@pytest.fixture(autouse=True)
def minaris_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def collect(env, act, name="swings-v0", episodes=4, **options):
    """Has Minari write episodes of a policy, and returns the folder of their files."""
    buffers = []
    for seed in range(episodes):
        steps, (seen, info) = [], env.reset(seed=seed)
        observations, infos = [seen], [info]
        while not (steps and any(steps[-1][2:])):
            action = act(seen, info)
            seen, reward, terminated, truncated, info = env.step(action)
            steps.append((action, reward, terminated, truncated))
            observations.append(seen)
            infos.append(info)
        actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
        masks = {key: np.array([it[key] for it in infos]) for key in {"action_mask"} & info.keys()}
        buffers.append(
            EpisodeBuffer(
                None, seed, None, observations, actions, rewards, terminations, truncations, masks
            )
        )
    return minari.create_dataset_from_buffers(name, buffers, env=env, **options).storage.data_path


def swings(env=None):
    return collect(env or gymnasium.make("Pendulum-v1"), lambda seen, _: seen[:1] + seen[1:2])


def test_minari_reads_our_episodes_and_their_environment_repeats_them(minaris_folder):
    config = {"env": "gymnasium:Pendulum-v1", "env_options": {"g": 4}, "algorithm": "ppo", **BRIEF}
    run = keyfold.train(config | {"frame_stack": 2})
    options = ["--episodes=4", "--random=0.5", f"--out={minaris_folder}/ours/swings-v0"]
    assert command("record", run.path, *options).returncode == 0

    dataset = minari.load_dataset("ours/swings-v0")
    env = dataset.recover_environment()
    assert list(minari.list_local_datasets()) == ["ours/swings-v0"]
    assert (dataset.total_episodes, dataset.total_steps) == (4, 800)
    assert (dataset.observation_space, dataset.action_space) == (
        env.observation_space,
        env.action_space,
    )
    for episode in dataset:
        assert (
            list(episode.truncations) == [False] * 199 + [True] and not episode.terminations.any()
        )
        player, greedy = keyfold.Player(run.policy()), []
        env.reset()
        for at, (cos, sin, spin) in enumerate(episode.observations[:-1]):
            env.unwrapped.state = np.array([np.arctan2(sin, cos), spin])
            seen, reward, *_ = env.step(episode.actions[at])
            expected = [*episode.observations[at + 1], episode.rewards[at]]
            np.testing.assert_allclose([*seen, reward], expected, atol=1e-4)
            greedy.append(player.act(episode.observations[at], starts=at == 0))
        assert np.allclose(greedy, episode.actions, atol=1e-5) == (episode.id % 2 == 0)


class Pictures(gymnasium.Env):
    """Its channels come first, and each step's picture is the one before, plus 1."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (3, 32, 40), np.uint8),
        state=spaces.Tuple([spaces.Discrete(9, start=1), spaces.Box(-np.inf, np.inf, (2,), float)]),
    )
    action_space = spaces.MultiDiscrete([2, 3])
    FIRST = (np.arange(3 * 32 * 40).reshape(3, 32, 40) % 200).astype(np.uint8)

    def reset(self, *, seed=None, options=None):
        self.at = -1
        return self.step(None)[0], {}

    def step(self, action):
        self.at += 1
        seen = {
            "camera": self.FIRST + np.uint8(self.at),
            "state": (self.at + 1, np.array([0.5, self.at])),
        }
        return seen, 1.0, self.at == 3, False, {}


def test_spaces_of_every_kind_are_written_as_the_environment_has_them():
    config = {"algorithm": "a2c", "network": {"conv": [{"filters": 2}]}, **BRIEF, "total_steps": 20}
    path = keyfold.train(config, env=Pictures).record("pictures", 2)
    dataset = minari.MinariDataset(path / "data")
    assert dataset.observation_space == Pictures.observation_space
    assert dataset.action_space == Pictures.action_space
    seen = dataset[1].observations
    np.testing.assert_array_equal(seen["camera"], [Pictures.FIRST + at for at in range(4)])
    assert list(seen["state"][0]) == [1, 2, 3, 4] and list(dataset[1].terminations) == [0, 0, 1]
    offline = config | {"algorithm": "iql", "dataset": "pictures", "iql": {"batch_size": 4}}
    assert keyfold.train(offline, env=Pictures).steps == 20

    path = keyfold.train({"algorithm": "ppo", **BRIEF}, env=Levers).record("levers", 3, random=1)
    dataset = minari.MinariDataset(path / "data")
    assert dataset.action_space == Levers.action_space
    for episode in dataset:
        allowed = episode.infos["action_mask"][:-1, -3:]
        assert allowed[range(Levers.STEPS), episode.actions["lever"] + 1].all()


def test_bc_clones_what_minari_wrote_and_the_manifest_knows_the_dataset():
    folder = swings()
    run = keyfold.train(BC | {"total_steps": 3000, "normalize": {"observations": True}})
    seen = minari.load_dataset("swings-v0")[0].observations
    np.testing.assert_allclose(run.policy().act(seen), seen[:, :1] + seen[:, 1:2], atol=0.1)
    recorded = json.loads((run.path / "manifest.json").read_text())["dataset"]
    assert (recorded["steps"], len(recorded["sha256"])) == (800, 64)

    (folder / ".DS_Store").write_text("left by a file manager")
    assert command("reproduce", run.path).returncode == 0
    with h5py.File(folder / "main_data.hdf5", "a") as file:
        file["episode_2/rewards"][5] += 1
    refused = command("reproduce", run.path)
    assert refused.returncode == 1 and "has changed since the run was made" in refused.stderr
    shutil.rmtree(folder)
    assert run.resume(overrides={"total_steps": 3200}).steps == 3200
    assert run.evaluate(1).episodes == 1


def test_a_dataset_is_found_by_any_of_its_names_and_fills_a_buffer():
    folder = swings()
    shutil.copytree(folder.parent, "project/copy")
    sac = BC | {"algorithm": "sac", "sac": {"batch_size": 8, "n_step": 3}}
    names = ["swings-v0", folder.parent, folder, folder / "main_data.hdf5", "project/copy/"]
    digests = {keyfold.train(sac | {"dataset": str(name)}).digest for name in names}
    Path("project/sac.yaml").write_text(json.dumps(sac | {"dataset": "copy"}))
    assert digests == {keyfold.train("project/sac.yaml").digest}
    assert keyfold.train(sac | {"dataset": None}).digest not in digests


def test_masks_come_from_the_infos_and_must_allow_the_actions():
    env = gymnasium.make("Taxi-v4", max_episode_steps=20)
    env.action_space.seed(0)
    collect(env, lambda _, info: env.action_space.sample(info["action_mask"]), "careful-v0")
    collect(env, lambda _, info: env.action_space.sample(), "careless-v0")
    config = BC | {"env": "Taxi-v4", "dataset": "careful-v0"}
    keyfold.train(config)
    with pytest.raises(keyfold.ConfigError, match="its mask forbids its action"):
        keyfold.train(config | {"dataset": "careless-v0"})
    keyfold.train(config | {"dataset": "careless-v0", "action_masks": False})


def edit(folder, **changes):
    path = folder / "metadata.json"
    kept = {
        key: it for key, it in (json.loads(path.read_text()) | changes).items() if it is not None
    }
    path.write_text(json.dumps(kept))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "name the folder or the id of a Minari dataset"),
        (lambda it: (it / "metadata.json").write_text("{"), "metadata.json is damaged"),
        (
            lambda it: (it / "main_data.hdf5").write_text("version https://git-lfs"),
            "cannot be used",
        ),
        (lambda it: edit(it, action_space=None), "does not have its spaces"),
        (lambda it: edit(it, total_steps=801), "has 800 steps, but declares 801"),
        (lambda it: edit(it, total_steps=799), "more than the 799 steps"),
    ],
)
def test_a_damaged_dataset_is_refused(damage, cause):
    damage(swings())
    with pytest.raises((keyfold.ConfigError, keyfold.RunError), match=cause):
        keyfold.train(BC)


def test_another_tasks_dataset_is_refused_before_a_run_is_made():
    swings(gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1.5, 1.5))
    with pytest.raises(keyfold.ConfigError, match=r"its actions are Box\(-1.5.*are Box\(-2.0"):
        keyfold.train(BC)
    with pytest.raises(keyfold.ConfigError, match=r"its observations are .* shape \(2,\)"):
        keyfold.train(BC | {"env": "MountainCarContinuous-v0"})
    assert not list(Path().glob("runs/*/*"))


def test_recording_overwrites_nothing_and_needs_the_package(programs):
    run = keyfold.train({"env": "CartPole-v1", "algorithm": "ppo", **BRIEF})
    with pytest.raises(keyfold.ConfigError, match="it exists already"):
        run.record(run.path)
    argv = [programs["keyfold"], "record", run.path, "--out=data"]
    refused = subprocess.run(argv, capture_output=True, text=True)
    assert refused.returncode == 2 and "needs Python" in refused.stderr


def test_the_documented_sections_are_the_default_ones():
    swings()
    page = (Path(__file__).parents[2] / "docs/goals-and-data.md").read_text()
    _, *sections = (it.split("```")[0] for it in page.split("```yaml\n")[1:])
    for algorithm, section in zip(["bc", "iql"], sections, strict=True):
        config = BC | {"algorithm": algorithm, "total_steps": 1}
        given = config | yaml.safe_load(section)
        assert keyfold.train(given).config == keyfold.train(config).config


def written(name, observations, rewards, truncations=None, space=Wage.observation_space):
    """A dataset of one episode for `Wage`, which says nothing of its environment."""
    steps = len(rewards)
    ends = [False] * (steps - 1) + [True]
    episode = EpisodeBuffer(
        observations=observations,
        actions=np.zeros(steps, int),
        rewards=rewards,
        terminations=ends,
        truncations=truncations or [False] * steps,
    )
    both = {"observation_space": space, "action_space": Wage.action_space}
    return minari.create_dataset_from_buffers(name, [episode], **both)


DAYS = np.float32([[0], [1], [2]])
#: With a discount of 0, the value of a step is its reward.
MYOPIC = {
    "algorithm": "iql",
    "total_steps": 600,
    "iql": {"gamma": 0, "learning_rate": 0.01, "tau": 1, "batch_size": 8},
}


def test_a_truncation_inside_an_episode_is_refused_before_a_folder_is_made():
    written("log-v0", DAYS, [0.0, 8.0], [True, False])
    with pytest.raises(keyfold.ConfigError, match="step 0 is truncated, but the episode goes on"):
        keyfold.train(MYOPIC | {"dataset": "log-v0"}, Wage, out="out")
    assert not Path("out").exists()


def test_observations_with_other_bounds_are_refused_unless_they_have_none():
    written("bytes-v0", DAYS, [0.0, 8.0], space=spaces.Box(0, 255, (1,)))
    with pytest.raises(keyfold.ConfigError, match=r"the environment's are Box\(0.0, 10.0\)"):
        keyfold.train(MYOPIC | {"dataset": "bytes-v0"}, Wage)
    written("open-v0", DAYS, [0.0, 8.0], space=spaces.Box(-np.inf, np.inf, (1,)))
    assert keyfold.train(MYOPIC | {"dataset": "open-v0"}, Wage).is_finished


def test_a_text_part_that_the_environment_leaves_out_is_passed_over():
    space = spaces.Dict(day=Wage.observation_space, mission=spaces.Text(5))
    written("told-v0", {"day": DAYS, "mission": ["go"] * 3}, [3.0, 3.0], space=space)
    for seen in (Wage.observation_space, spaces.Dict(day=Wage.observation_space)):
        assert keyfold.train(
            MYOPIC | {"dataset": "told-v0"}, lambda seen=seen: Spaced(seen)
        ).is_finished


def test_a_datasets_rewards_go_through_the_wrappers_that_they_have_not_been_through():
    def value(dataset, make):
        return keyfold.train(MYOPIC | {"dataset": dataset}, make).policy().value([1])

    def tripled():
        return Times(Wage(), 3)

    keyfold.train(BRIEF | {"algorithm": "ppo"}, Wage).record("raw-v0", 2)
    keyfold.train(BRIEF | {"algorithm": "ppo"}, tripled).record("tripled-v0", 2)
    written("unknown-v0", DAYS, [5.0, 5.0])
    assert value("raw-v0", tripled) == pytest.approx(15, rel=0.05)
    assert value("tripled-v0", tripled) == pytest.approx(15, rel=0.05)
    clipped = value("unknown-v0", lambda: gymnasium.wrappers.ClipReward(Wage(), -1, 1))
    assert clipped == pytest.approx(1, rel=0.05)
    with pytest.raises(keyfold.ConfigError, match="does not say whether its rewards"):
        value("unknown-v0", tripled)
    with pytest.raises(keyfold.ConfigError, match=r"have been through \['Times'\]"):
        value("tripled-v0", Wage)


def test_a_wrapper_that_cannot_be_applied_to_a_dataset_is_named():
    config = MYOPIC | {"total_steps": 100}
    keyfold.train(BRIEF | {"algorithm": "ppo"}, Wage).record("raw-v0", 1)
    with pytest.warns(UserWarning, match="recorded under `Seniority`"):
        keyfold.train(config | {"dataset": "raw-v0"}, lambda: Seniority(Wage()))


def test_a_reward_wrapper_that_reads_the_environment_is_not_applied_to_a_dataset():
    class Shaped(gymnasium.RewardWrapper):
        def reward(self, reward):
            return reward + self.unwrapped.day

    keyfold.train(BRIEF | {"algorithm": "ppo"}, Wage).record("plain-v0", 1)
    with pytest.raises(keyfold.ConfigError, match="depends on more than the reward"):
        keyfold.train(MYOPIC | {"dataset": "plain-v0"}, lambda: Shaped(Wage()))


def test_a_recording_under_normalize_reward_has_the_tasks_rewards():
    run = keyfold.train(
        BRIEF | {"algorithm": "ppo"}, lambda: gymnasium.wrappers.NormalizeReward(Wage())
    )
    dataset = minari.MinariDataset(run.record("wages", 2) / "data")
    assert [episode.rewards.tolist() for episode in dataset] == [[5] * 10] * 2
    assert dataset.spec.dataset_id == "wages-v0"


def test_a_recording_never_breaks_minaris_own_folder(minaris_folder):
    run = keyfold.train(BRIEF | {"algorithm": "ppo"}, "Counter-v0")
    for name in ("plain", "team/run.1-v0"):
        with pytest.raises(keyfold.ConfigError, match="an id is NAME-vN"):
            run.record(minaris_folder / name, 1)
    # Its id is registered with a class, which a spec cannot hold.
    run.record(minaris_folder / "counts-v0", 1)
    assert list(minari.list_local_datasets()) == ["counts-v0"]


def test_a_recording_describes_the_environment_that_it_was_played_in():
    config = BRIEF | {"algorithm": "ppo", "eval": {"episodes": 1, "env_options": {"g": 3}}}
    gymnasium.register(
        "Swing-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=7
    )
    run = keyfold.train(config, "Pendulum-v1", eval_env="Swing-v0")
    spec = minari.MinariDataset(run.record("swings-v0", 1) / "data").env_spec
    assert (spec.id, spec.kwargs, spec.max_episode_steps) == ("Swing-v0", {"g": 3}, 7)


def test_runs_on_different_data_under_one_name_are_not_pooled():
    runs = []
    for seed, reward in enumerate([1.0, 2.0]):
        written("log-v0", DAYS, [reward] * 2)
        runs.append(
            keyfold.train(MYOPIC | {"dataset": "log-v0", "total_steps": 100}, Wage, seed=seed)
        )
        minari.delete_dataset("log-v0")
    names = [group["name"] for group in keyfold.report(runs)["groups"]]
    assert len(names) == 2 and all(name.startswith("dataset_sha256=") for name in names)


def test_an_interrupted_recording_says_so_and_leaves_nothing():
    run = keyfold.train(BRIEF | {"algorithm": "ppo"}, "CartPole-v1")
    Path("data").mkdir()
    arguments = ["record", run.path, "--episodes=1000000", "--out=data/poles-v0"]
    with subprocess.Popen(
        [sys.executable, "-m", "keyfold", *arguments], stderr=subprocess.PIPE
    ) as recorder:
        while not list(Path("data").glob(".*/data/*.hdf5")):
            assert recorder.poll() is None
            time.sleep(0.05)
        recorder.terminate()
        assert b"no dataset was written" in recorder.stderr.read()
    assert recorder.returncode == 130 and not list(Path("data").iterdir())


@pytest.mark.parametrize("source", ["bc", "iql"])
def test_an_offline_run_needs_no_environment_and_starts_online_runs_with_its_actions(source):
    swings()
    config = {"algorithm": source, "dataset": "swings-v0", "total_steps": 300}
    run = keyfold.train(config)
    assert not any("eval/mean_reward" in line for line in run.metrics)
    assert run.digest == keyfold.train(config | {"env": "gymnasium:Pendulum-v1"}).digest
    with pytest.raises(ValueError, match="name an environment to play in"):
        run.evaluate(episodes=1)
    played = command("eval", run.path, "--episodes=1", "--set=env=gymnasium:Pendulum-v1")
    assert played.returncode == 0, played.stderr

    seen = np.random.default_rng(0).normal(size=(50, 3))
    for algorithm in ("sac", "td3", "ppo"):
        online = {"env": "gymnasium:Pendulum-v1", "algorithm": algorithm, **BRIEF}
        # The normaliser takes in the first steps, against the 100,000 that it is credited with.
        still = {f"{algorithm}.learning_rate": 0}
        heir = keyfold.train(online, init_from=run.path, overrides=still)
        np.testing.assert_allclose(heir.policy().act(seen), run.policy().act(seen), atol=0.05)


@pytest.mark.filterwarnings("error::UserWarning:keyfold")
def test_a_run_without_an_environment_is_checked_resumes_exactly_and_takes_an_eval_env():
    swings()
    config = {"algorithm": "iql", "dataset": "swings-v0", "total_steps": 300}
    Path("logs.yaml").write_text(json.dumps(config))
    assert "no environment to check" in command("check", "logs.yaml").stdout
    whole = keyfold.train(config, eval_env="Pendulum-v1")
    assert whole.eval_return < 0
    resumed = keyfold.train(config, callback=lambda _: True).resume()
    assert resumed.digest == whole.digest
    assert json.loads((resumed.path / "manifest.json").read_text())["inexact_resumes"] == []


def test_what_needs_an_environment_is_refused_without_one():
    swings()
    config = {"algorithm": "bc", "dataset": "swings-v0"}
    for change, problem in [
        ({"eval": {"episodes": 3}}, "`eval.episodes` needs an environment"),
        ({"wrappers": ["ClipAction"]}, "`wrappers` needs an environment"),
        ({"eval": {"env_options": {"g": 1}}}, "`eval.env_options` needs an environment"),
        ({"algorithm": "sac"}, "`env` is needed, since `sac` acts"),
        ({"algorithm": "iql", "iql": {"online": {}}}, "`env` is needed, since `iql` acts"),
    ]:
        with pytest.raises(keyfold.ConfigError, match=problem):
            keyfold.train(config | change)


def test_an_offline_run_takes_its_masks_from_the_dataset():
    taxi = gymnasium.make("Taxi-v4", max_episode_steps=9)
    collect(taxi, lambda _, info: int(info["action_mask"].argmax()), "rides-v0")
    config = {"algorithm": "bc", "dataset": "rides-v0", "total_steps": 100, "last_action": True}
    player = keyfold.Player(keyfold.train(config).policy())
    assert player.act(7, starts=True, mask=[0, 0, 0, 0, 1, 0]) == 4
