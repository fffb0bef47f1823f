"""Several agents, in PettingZoo's environments and in small ones that follow a script."""

import importlib
from typing import ClassVar

import gymnasium
import numpy as np
import onnxruntime
import pytest
import yaml
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic import tictactoe_v3
from toy_envs import command

import keyfold

# Any other note of ours, such as one about an inexact resume, fails a test.
pytestmark = pytest.mark.filterwarnings("error::UserWarning:keyfold", "ignore:.*were cut off")
BRIEF = {
    "algorithm": "ppo",
    "total_steps": 512,
    "num_envs": 4,
    "eval": {"episodes": 2, "max_steps": 60},
    "ppo": {"rollout_steps": 16},
}
ENVS = {
    "mpe2.simple_spread_v4": {"agents": {"critic": "central"}},
    # The two agents have their own spaces.
    "mpe2.simple_speaker_listener_v4": {"env_options": {"continuous_actions": True}},
    "mpe2.simple_tag_v4": {"network": {"gru": 8}},
    "pettingzoo.classic.tictactoe_v3": {"self_play": {"every": 128}},
    "pettingzoo.classic.connect_four_v3": {"agents": {"policies": "separate", "critic": "central"}},
    "pettingzoo.classic.rps_v2": {"self_play": {}, "agents": {"critic": "central"}},
    # Knights and archers die.
    "pettingzoo.butterfly.knights_archers_zombies_v11": {"env_options": {"spawn_delay": 2}},
}


@pytest.mark.parametrize("module", ENVS)
def test_pettingzoos_environments_train_from_a_config_and_resume_exactly(module):
    config = BRIEF | {"env": f"pettingzoo:{module}"} | ENVS[module]
    whole = keyfold.train(config)
    assert np.isfinite(whole.eval_return)
    stopped = keyfold.train(config, callback=lambda progress: progress.steps >= 192)
    assert stopped.steps == 192
    assert keyfold.Run(stopped.path).resume().digest == whole.digest


def test_a_policy_of_the_built_in_spread_scores_the_same_in_mpe2():
    run = keyfold.train("ppo_spread", overrides={"total_steps": 160_000})
    ours = run.evaluate(2000)
    theirs = run.evaluate(
        200, overrides={"env": "pettingzoo:mpe2.simple_spread_v4", "env_options": {}}
    )
    # Random play scores -26.6.
    assert ours.eval_return > -24
    assert abs(ours.eval_return - theirs.eval_return) < 4 * ours.std / 200**0.5


def test_policies_act_on_their_agents_own_observations_and_export():
    config = BRIEF | {"env": "pettingzoo:mpe2.simple_tag_v4", "agents": {"critic": "central"}}
    seen = []
    run = keyfold.train(
        config, callback=lambda progress: seen.append(progress.policy_of("agent_0"))
    )
    assert {"eval/env/mean_reward/adversary", "rollout/ep_rew_mean/agent_0"} <= run.metrics[
        -1
    ].keys()
    with pytest.raises(keyfold.RunError, match="2 policies; choose one"):
        run.policy()
    env = importlib.import_module("mpe2.simple_tag_v4").parallel_env()
    observations, _ = env.reset(seed=0)
    actions = {name: run.policy(agent=name).act(it) for name, it in observations.items()}
    assert all(env.action_space(name).contains(it) for name, it in actions.items())
    assert seen[-1].act(observations["agent_0"]) == actions["agent_0"]

    inputs = {"observation": observations["agent_0"], "global_state": env.state()}
    assert np.isfinite(run.policy(agent="agent_0").value(inputs))

    run.policy(agent="adversary").export_onnx("adversary.onnx")
    session = onnxruntime.InferenceSession("adversary.onnx")
    [given] = session.get_inputs()
    exported = session.run(None, {given.name: observations["adversary_1"][None]})[0]
    assert exported[0] == actions["adversary_1"]


def test_a_callback_gets_each_agents_policy_from_a_worker():
    seen = []

    def watch(progress):
        with pytest.raises(ValueError, match="3 policies; choose one"):
            _ = progress.policy
        seen.append(progress.policy_of("agent_2"))

    config = BRIEF | {"env": "pettingzoo:mpe2.simple_spread_v4", "total_steps": 64}
    [run] = keyfold.train(config | {"agents": {"policies": "separate"}}, seeds=[0], callback=watch)
    assert seen[-1].value(np.ones(18)) == run.policy(agent="agent_2").value(np.ones(18))


def test_a_policy_of_the_built_in_game_plays_pettingzoos():
    run = keyfold.train("ppo_tic_tac_toe", overrides={"total_steps": 4096})
    policy, env = run.policy(), tictactoe_v3.env()
    env.reset()
    while not any(env.terminations.values()):
        seen = env.observe(env.agent_selection)
        action = policy.act(seen)
        assert seen["action_mask"][action]
        env.step(action)
    # Random moves come from the seed, and the two games are the same.
    theirs = run.evaluate(
        4, overrides={"env": "pettingzoo:pettingzoo.classic.tictactoe_v3", "env_options": {}}
    )
    assert theirs.metrics == run.evaluate(4).metrics


class Relay(ParallelEnv):
    """Agent 0 runs two steps and dies, as agent 1 joins for one step. One action is allowed."""

    metadata: ClassVar = {"name": "relay"}

    def __init__(self, stranger=False):
        self.possible_agents = [0, 1]
        self.second = 2 if stranger else 1

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(3, start=5)

    def _shown(self, agents):
        info = {"action_mask": np.array([0, 0, 1], np.int8), "time": self.time}
        return dict.fromkeys(agents, self.time), dict.fromkeys(agents, info)

    def reset(self, seed=None, options=None):
        self.agents, self.time = [0], 0
        return self._shown([0])

    def step(self, actions):
        assert actions == dict.fromkeys(self.agents, 7)
        self.time += 1
        self.agents = [[0], [self.second], []][self.time - 1]
        rewards = [{0: 1}, {0: 2, self.second: 0}, {1: 8}][self.time - 1]
        terminated = {agent: agent not in self.agents for agent in rewards}
        observations, infos = self._shown(rewards)
        return observations, rewards, terminated, dict.fromkeys(rewards, False), infos


def test_agents_may_join_and_die_and_have_masks_in_their_info():
    run = keyfold.train(BRIEF | {"agents": {"policies": {"first": [0], "second": [1]}}}, Relay)
    assert run.config["env"] == "python:test_agents:Relay"
    assert run.eval_return == (1 + 2 + 8) / 2
    metrics = run.metrics[-1]
    assert (metrics["rollout/ep_rew_mean/first"], metrics["rollout/ep_rew_mean/second"]) == (3, 8)
    assert run.policy(agent=1).act(2, mask=[0, 0, 1]) == 7
    with pytest.raises(ValueError, match="the agent 2 is not in `possible_agents`"):
        keyfold.train(BRIEF, lambda: Relay(stranger=True))


class Curriculum(Relay):
    """Pays less in each episode, which shows in no observation."""

    def __init__(self, size=1.0):
        super().__init__()
        self.size, self.episodes = size, 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        return super().reset()

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, self.size * (self.episodes < 30)), *rest


def test_an_environments_own_counters_and_arguments_are_kept_with_its_run():
    whole = keyfold.train(BRIEF, lambda: Curriculum())
    stopped = keyfold.train(BRIEF, lambda: Curriculum(), callback=lambda it: it.steps >= 192)
    with pytest.raises(keyfold.ConfigError, match="`arguments.size` was 1.0 and is 2.0"):
        keyfold.Run(stopped.path, env=lambda: Curriculum(2.0)).resume()
    assert stopped.resume().digest == whole.digest
    assert keyfold.check_env(Curriculum()).agents == "0 to 1: Discrete(4) -> Discrete(3) with masks"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda env, results: results[:4], "must give 5 dictionaries"),
        (lambda env, results: (results[0], 1.0, *results[2:]), "gave 1.0 as its rewards"),
        (lambda env, results: (results[0], {0: [1, 2]}, *results[2:]), "reward of 0 is"),
        (lambda env, results: (*results[:4], {}), "`0` has no action mask now"),
        (lambda env, results: ({}, *results[1:3], {0: True}, {}), "0 has no observation"),
        (lambda env, results: env.agents.append(0) or results, "0 has ended, but is still in"),
    ],
)
def test_a_parallel_environments_mistakes_are_named(change, message):
    class Mistaken(Relay):
        def step(self, actions):
            return change(self, super().step(actions))

    with pytest.raises(ValueError, match=message):
        keyfold.train(BRIEF, Mistaken)


class Duel(AECEnv):
    """Each player moves once. Its `rewards` are never cleared, so only `last` tells the truth."""

    metadata: ClassVar = {"name": "duel"}
    possible_agents = ("x", "o")

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = ["x", "o"], "x"
        self.rewards, self._cumulative_rewards = ({"x": 0, "o": 0} for _ in range(2))
        self.terminations, self.truncations = ({"x": False, "o": False} for _ in range(2))
        self.infos = {agent: {"action_masks": [False, True]} for agent in self.agents}

    def step(self, action):
        agent, self.agent_selection = self.agent_selection, "xo"[self.agent_selection == "x"]
        if action is None:
            self.agents.remove(agent)
            return
        assert action == 1
        self._cumulative_rewards[agent] = 0
        self.rewards = {"x": 1, "o": 2} if agent == "x" else {"x": 4, "o": 8}
        self.terminations = dict.fromkeys(self.agents, agent == "o")
        self._accumulate_rewards()


def test_an_agent_that_takes_turns_is_paid_what_last_gives():
    metrics = keyfold.train(BRIEF | {"agents": {"policies": "separate"}}, Duel).metrics[-1]
    assert [metrics[f"eval/env/mean_reward/{name}"] for name in "xo"] == [1 + 4, 2 + 8]


def test_workers_functions_and_wrappers_give_the_same_run(tmp_path):
    config = BRIEF | {"env": "pettingzoo:mpe2.simple_spread_v4"}
    digest = keyfold.train(config).digest
    assert keyfold.train(config | {"env_workers": 2}).digest == digest
    assert keyfold.train(config | {"wrappers": ["BaseParallelWrapper"]}).digest == digest
    assert keyfold.train(BRIEF, lambda: simple_spread_v4.parallel_env()).digest == digest

    (tmp_path / "spread.yaml").write_text(yaml.safe_dump(config))
    assert "agent_0 to agent_2: Box([18]) -> Discrete(5)" in command("check", "spread.yaml").stdout
    assert command("train", "spread.yaml", "--out=cli").returncode == 0
    assert command("render", "cli", "--steps=2").returncode == 0
    assert "one agent's episodes" in command("record", "cli", "--out=data-v0").stderr


def test_a_module_that_makes_no_environment_says_so():
    with pytest.raises(keyfold.ConfigError, match="has no function `parallel_env` or `env`"):
        keyfold.train(BRIEF | {"env": "pettingzoo:json"})


def test_a_config_names_a_vector_environments_class_and_so_sweeps_it(tmp_path):
    kind = gymnasium.envs.registration.load_env_creator(
        gymnasium.spec("CartPole-v1").vector_entry_point
    )
    config = BRIEF | {"env": f"python:{kind.__module__}:{kind.__name__}"}
    assert (
        keyfold.train(config).digest
        == keyfold.train(BRIEF, vector_env=lambda count: kind(count)).digest
    )
    sweep = {
        "base": config,
        "space": {"env_options.max_episode_steps": [3, 5]},
        "seeds": 1,
        "fresh_seeds": 1,
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    assert "Trial 1 wins" in command("sweep", "sweep.yaml", "--out=sweep").stdout
