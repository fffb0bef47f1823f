"""Networks and losses that are written in Python."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from exported import compile_c

import keyfold
import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold import ConfigError, Policy, Run, RunError, train
from keyfold.array import layers

ROOT = Path(__file__).parents[2]
SHORT = {"total_steps": 2048, "eval.episodes": 2}


class Mlp(keyfold.Network):
    def __init__(self, width=16, activation="tanh"):
        self.width = width
        self.activation = getattr(jax.nn, activation)

    def init(self, key, observation):
        shapes = [(observation.size, self.width), (self.width, self.width)]
        draw = jax.nn.initializers.lecun_normal()
        keys = jax.random.split(key)
        return [
            {"weight": draw(key, shape), "bias": jnp.zeros(self.width)}
            for key, shape in zip(keys, shapes, strict=True)
        ]

    def apply(self, params, observation):
        x = observation.ravel()
        for layer in params:
            x = self.activation(x @ layer["weight"] + layer["bias"])
        return x


class Counter(keyfold.Network):
    """Its state counts the steps of an episode from 5, beside a GRU's."""

    def init(self, key, observation):
        return layers.init(key, observation, [{"gru": 3}])

    def initial_state(self):
        return {"count": jnp.float32(5), "gru": jnp.zeros(3)}

    def apply(self, params, observation, state):
        features, memory = params.step(observation, state["gru"])
        return jnp.append(features, state["count"]), {"count": state["count"] + 1, "gru": memory}


def short(config="ppo_cartpole", *arguments, overrides=None, **keywords):
    overrides = SHORT | (overrides or {})
    return train(config, *arguments, overrides=overrides, progress=False, **keywords)


def stopped(*arguments, **keywords):
    return short(*arguments, callback=lambda progress: progress.steps >= 1024, **keywords)


def tensors(path):
    raw = Path(path).read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    entries = {k: v for k, v in json.loads(raw[8:end]).items() if v.get("dtype") == "F32"}
    return {
        name: np.frombuffer(raw[end:][slice(*it["data_offsets"])], np.float32).reshape(it["shape"])
        for name, it in entries.items()
    }


def test_a_policy_computes_what_its_network_says_and_opens_without_the_class():
    run = short(network=Mlp(), out="out")
    file = tensors(run.path / "policy.safetensors")
    x = observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    for layer in "01":
        name = f"critic.networks.0.body.params.{layer}"
        x = np.tanh(x @ file[f"{name}.weight"] + file[f"{name}.bias"])
    values = x @ file["critic.networks.0.head.weight"] + file["critic.networks.0.head.bias"]
    policy = Policy(run.path / "policy.safetensors")
    np.testing.assert_allclose(policy.value(observations), values[:, 0], atol=1e-5)
    assert Run(run.path).evaluate(3).eval_return == run.evaluate(3).eval_return


def test_the_plain_binary_exports_it_to_c_with_the_same_bits_and_to_onnx(keyfold):
    run = short("ppo_pendulum", network=Mlp(24), overrides={"total_steps": 8192})
    keyfold("eval", run.path, "--episodes=1")
    keyfold("export", run.path, "--format=c", "--out=policy.c")
    keyfold("export", run.path, "--format=onnx", "--out=policy.onnx")
    act = compile_c(Path("policy.c").read_text())
    observations = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    actions = np.zeros((200, 1), np.float32)
    for observation, action in zip(observations, actions, strict=True):
        act(observation, action)
    expected = run.policy().act(observations)
    assert len(np.unique(expected)) > 100 and actions.tobytes() == expected.tobytes()
    session = onnxruntime.InferenceSession("policy.onnx")
    given = session.run(None, {session.get_inputs()[0].name: observations})[0]
    np.testing.assert_allclose(given, expected, atol=1e-5)


OFF_POLICY = {"warmup_steps": 64, "batch_size": 16}


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [
        *(
            (name, "CartPole-v1", {"rollout_steps": 16})
            for name in ("ppo", "a2c", "reinforce", "pqn")
        ),
        ("dqn", "CartPole-v1", OFF_POLICY | {"dueling": True}),
        ("dqn", "array:CartPole-v1", OFF_POLICY | {"noisy": True}),
        *((name, "Pendulum-v1", OFF_POLICY) for name in ("sac", "td3", "tqc", "crossq", "xqc")),
        ("sac", "array:Pendulum-v1", OFF_POLICY),
    ],
)
def test_every_algorithm_trains_it_resumes_it_exactly_and_starts_from_it(algorithm, env, options):
    config = {"env": env, "algorithm": algorithm, "num_envs": 4, algorithm: options}
    config |= {"total_steps": 384, "eval": {"episodes": 1}}
    keywords = {"network": Mlp(), "progress": False}
    whole = train(config, **keywords)
    halted = train(config, callback=lambda progress: progress.steps >= 128, **keywords)
    assert halted.digest != whole.digest
    assert Run(halted.path, network=Mlp()).resume(progress=False).digest == whole.digest
    policy = Policy(whole.path / "policy.safetensors")
    assert np.isfinite(policy.value(np.ones(3 if "Pendulum" in env else 4)))
    assert train(config, init_from=whole.path, **keywords).digest != whole.digest


def test_a_policys_file_starts_a_run_with_its_parameters():
    source = short(network=Mlp()).path / "policy.safetensors"
    frozen = short(network=Mlp(), init_from=source, seed=5, overrides={"ppo.learning_rate": 1e-30})
    name = "actor.network.body.params.1.weight"
    assert (tensors(frozen.path / "policy.safetensors")[name] == tensors(source)[name]).all()
    with pytest.raises(RunError, match="another activation"):
        short(network=Mlp(activation="relu"), init_from=source)


class WithOtherCritics(Mlp):
    def __init__(self, critic_width=24):
        super().__init__()
        self.critic_width = critic_width

    def for_critic(self):
        return Mlp(self.critic_width)


def test_critics_have_a_network_of_their_own_and_carry_over_from_a_policys_file():
    config = {"env": "Pendulum-v1", "algorithm": "sac", "total_steps": 200, "eval": {"episodes": 1}}
    config |= {"sac": {"learning_rate": 0}, "normalize": {}}
    source = train(config, network=WithOtherCritics()).path / "policy.safetensors"
    shapes = [it.shape for name, it in tensors(source).items() if name.endswith("params.1.weight")]
    assert sorted(shapes) == [(16, 16), (24, 24), (24, 24)]
    heir = train(config, network=WithOtherCritics(), init_from=source, seed=5).policy()
    assert heir.q_values(np.ones(3), [1]) == Policy(source).q_values(np.ones(3), [1])
    with pytest.warns(match="the critics are new"):
        train(config, network=WithOtherCritics(8), init_from=source)


def test_seeds_in_a_stack_or_in_workers_have_the_digests_that_they_have_alone():
    calls = []

    class Counted(Mlp):
        def apply(self, params, observation):
            calls.append(observation.shape)
            return super().apply(params, observation)

    for env in ("array:CartPole-v1", "CartPole-v1"):
        calls.clear()
        stack = 3 if env.startswith("array:") else None
        runs = short("ppo_cartpole", env, network=Counted(), seeds=[0, 1, 2], stack=stack)
        assert calls == [(4,)]
        assert runs[1].digest == short("ppo_cartpole", env, network=Mlp(), seed=1).digest


def test_a_config_names_a_class_whose_options_a_sweep_searches():
    network = {"kind": "python:test_own_networks:Mlp", "width": 8}
    config = {"env": "CartPole-v1", "algorithm": "ppo", "network": network, "total_steps": 1024}
    Path("config.yaml").write_text(json.dumps(config))
    Path("sweep.yaml").write_text(
        "{ base: config.yaml, seeds: 1, space: { network.width: [4, 6] } }"
    )
    keyfold.sweep("sweep.yaml", "swept", progress=False)
    policies = sorted(Path("swept").glob("**/policy.safetensors"))
    shapes = {tensors(path)["actor.network.head.weight"].shape for path in policies}
    assert shapes == {(4, 2), (6, 2)}
    given = short(config, network=Mlp, overrides={"network.activation": "relu"})
    assert given.config["network"]["kind"] == "python:test_own_networks:Mlp"
    assert given.digest == short(config | {"network": {}}, network=Mlp(8, "relu")).digest
    with pytest.raises(ConfigError, match="an instance takes no options such as 'width'"):
        short(config, network=Mlp(16))


def test_a_given_network_keeps_the_configs_keys_that_apply_to_it():
    def with_section(network, **section):
        config = {"env": "CartPole-v1", "algorithm": "ppo", "network": section}
        return short(config, network=network)

    shared = short(network=Mlp(8), overrides={"network.shared": "all"}).config["network"]
    assert with_section(Mlp(8), shared="all", hidden=[3]).config["network"] == shared
    assert with_section(Mlp, width=8, critic_only=[]).config["network"]["width"] == 8
    file = tensors(with_section(Mlp(), critic_hidden=[7]).path / "policy.safetensors")
    assert file["critic.networks.0.head.weight"].shape == (7, 1)
    with pytest.raises(ConfigError, match=r"critic_only` names `secret`"):
        with_section(Mlp(), critic_only=["secret"])


class Secretive(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        dict.fromkeys(["hidden", "seen"], gymnasium.spaces.Box(-1, 1, (2,)))
    )
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        hidden, seen = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return {"hidden": hidden, "seen": seen}, float(hidden[0]), bool(seen[0] > 0.5), False, {}


class Joined(Mlp):
    def init(self, key, observation):
        return super().init(key, jnp.concatenate(list(observation.values())))

    def apply(self, params, observation):
        return super().apply(params, jnp.concatenate(list(observation.values())))


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_only_critics_get_the_parts_in_critic_only(algorithm):
    options = OFF_POLICY if algorithm == "sac" else {"rollout_steps": 16}
    config = {"algorithm": algorithm, algorithm: options, "network": {"critic_only": ["hidden"]}}
    run = short(config, Secretive, network=Joined(), overrides={"total_steps": 256})
    file = tensors(run.path / "policy.safetensors")
    assert file["actor.network.body.params.0.weight"].shape == (2, 16)
    assert file["critic.networks.0.body.params.0.weight"].shape == (4, 16)
    policy = Policy(run.path / "policy.safetensors")
    seen, hidden = np.random.default_rng(0).uniform(-1, 1, (2, 9, 2)).astype(np.float32)
    actions = policy.act({"seen": seen})
    assert len(np.unique(actions)) == 9
    assert (policy.act({"seen": seen, "hidden": hidden}) == actions).all()
    values = [policy.value({"seen": seen, "hidden": it}) for it in (hidden, -hidden)]
    assert (values[0] != values[1]).all()
    policy.export_onnx("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    [only] = session.get_inputs()
    np.testing.assert_allclose(session.run(None, {only.name: seen})[0], actions, atol=1e-5)


def test_it_trains_in_fast_precision_and_resumes_exactly():
    keywords = {"network": Mlp(80), "overrides": {"network.precision": "fast"}}
    whole = short(**keywords)
    assert whole.digest != short(network=Mlp(80)).digest
    resumed = Run(stopped(**keywords).path, network=Mlp(80)).resume(progress=False)
    assert resumed.digest == whole.digest


def test_a_mistake_in_a_network_or_a_loss_is_said_once():
    class Named(Mlp):
        def apply(self, params, observation):
            return observation["prices"]

    with pytest.raises(TypeError, match="no named parts, so 'prices' is no index") as raised:
        short(network=Named())
    [note] = raised.value.__notes__
    assert "`network.kind`" in note and "prices" not in note and "override" not in note
    with pytest.raises(AttributeError, match=r"no `entropy`; it has loss, surrogate"):
        short(loss=lambda terms: terms.entropy)


def test_a_refused_extension_leaves_the_run_finished():
    run = short(network=Mlp(), loss=penalty(0.5))
    before = (run.path / "manifest.json").read_text()
    for keywords in [{"network": Mlp()}, {"network": Mlp(8), "loss": penalty(0.5)}]:
        with pytest.raises(RunError, match=r"`loss`|`network` has changed"):
            Run(run.path, **keywords).resume(overrides={"total_steps": 4096})
    assert (run.path / "manifest.json").read_text() == before


def test_it_has_one_digest_on_every_instruction_set():
    network = "network={kind: 'python:test_own_networks:Mlp', width: 40}"
    argv = [sys.executable, "-m", "keyfold", "train", "ppo_cartpole", "--json", "--set", network]
    digests = set()
    for level in ("scalar", "avx2", "avx512", "neon"):
        environment = os.environ | {"KEYFOLD_SIMD": level}
        done = subprocess.run(
            [*argv, "--set=total_steps=2048"], env=environment, capture_output=True
        )
        if done.returncode == 0:
            digests.add(json.loads(done.stdout)["digest"])
        else:
            assert level != "scalar" and b"KEYFOLD_SIMD" in done.stderr, done.stderr
    assert len(digests) == 1


def test_a_recurrent_network_starts_each_episode_from_its_initial_state():
    run = short(network=Counter(), out="whole")
    assert stopped(network=Counter()).resume(progress=False).digest == run.digest
    policy = Policy(run.path / "policy.safetensors")
    state = None
    counts = []
    for starts in (True, False, False, True):
        _, state = policy.step(np.zeros(4), state=state, starts=starts)
        counts.append(state[0])
    assert counts == [6, 7, 8, 6]
    for preset, algorithm in [("dqn_cartpole", "dqn"), ("sac_pendulum", "sac")]:
        overrides = {"total_steps": 1200, f"{algorithm}.batch_size": 16}
        policy = short(preset, network=Counter(), overrides=overrides).policy()
        assert policy.step(np.zeros(4 if algorithm == "dqn" else 3), starts=True)[1][0] == 6


def test_a_network_gets_a_dictionary_with_images_and_one_hot_integers():
    seen = {}

    class Env(gymnasium.Env):
        observation_space = gymnasium.spaces.Dict(
            room=gymnasium.spaces.Discrete(5),
            view=gymnasium.spaces.Box(0, 255, (3, 8, 9), np.uint8),
        )
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.observation_space.seed(seed)
            return self.observation_space.sample(), {}

        def step(self, action):
            return self.observation_space.sample(), 1.0, True, False, {}

    class Two(keyfold.Network):
        def init(self, key, observation):
            seen.update({name: (part.shape, part.dtype) for name, part in observation.items()})
            return layers.init(key, observation["view"], [{"conv": {"filters": 2}}, {"dense": 4}])

        def apply(self, params, observation):
            return jnp.concatenate([params(observation["view"]), observation["room"]])

    short("ppo_cartpole", Env, network=Two(), overrides={"total_steps": 512})
    assert seen == {"room": ((5,), np.float32), "view": ((8, 9, 3), np.float32)}


def test_layers_compute_what_their_parameters_say_and_have_gradients():
    x = jax.random.normal(jax.random.key(0), (7, 3))
    mlp = layers.init(jax.random.key(1), x[0], [{"dense": 5}], activation="relu")
    weight, bias = (np.asarray(mlp.parameters[f"layers.0.{name}"]) for name in ("weight", "bias"))
    expected = np.maximum(np.asarray(x) @ weight + bias, 0)
    np.testing.assert_allclose(jax.jit(lambda mlp: mlp(x))(mlp), expected, atol=1e-6)
    slopes = jax.grad(lambda mlp: mlp(x).sum())(mlp)
    assert slopes.parameters["layers.0.bias"].tolist() == (expected > 0).sum(axis=0).tolist()
    for listed, message in [
        ([{"dense": 0}], "`layers.0.dense`"),
        ([{"conv": {"filters": 2}}], "conv"),
        ([{"conv1d": {"filter": 2}}], "filters"),
        ([{"dens": 2}], "dense"),
    ]:
        with pytest.raises(ValueError, match=message):
            layers.init(jax.random.key(0), x[0], listed)
    with pytest.raises(ValueError, match=r"made for inputs of shape \[3\]"):
        mlp(x.T)


def network_of(init=lambda key, x: jnp.ones((4, 3)), apply=lambda w, x: x @ w, state=None):
    methods = {"init": init, "apply": apply, "initial_state": lambda: state}
    return type("Own", (keyfold.Network,), {k: staticmethod(v) for k, v in methods.items()})()


@pytest.mark.parametrize(
    ("network", "error", "message"),
    [
        (network_of(apply=lambda w, x: w @ x), ValueError, "inner sizes differ"),
        (network_of(apply=lambda w, x: x if x[0] > 0 else -x), TypeError, "traced"),
        (network_of(apply=lambda w, x: w), TypeError, r"gave f32\[4, 3\].*as a vector"),
        (network_of(apply=lambda w, x: None), TypeError, "as a vector"),
        (network_of(init=lambda key, x: {"size": 4}), TypeError, "at `size`.*float32"),
        (network_of(apply=lambda w, x, s: x, state=jnp.zeros(2)), TypeError, "features, state"),
        (network_of(apply=lambda w, x, s: (x, x), state=jnp.zeros(2)), TypeError, "initial_state"),
        (
            network_of(apply=lambda w, x: jax.lax.while_loop(lambda x: x[0] > 1, jnp.sqrt, x)),
            ValueError,
            "use a `scan`",
        ),
        ({"hidden": [8]}, TypeError, "must be a `keyfold.Network`"),
    ],
)
def test_a_mistake_in_a_network_is_raised_before_anything_is_written(network, error, message):
    with pytest.raises(error, match=message):
        short(network=network)
    assert not list(Path().glob("runs/*/*"))


def test_an_exception_in_apply_keeps_the_users_line():
    with pytest.raises(ZeroDivisionError) as raised:
        short(network=network_of(apply=lambda w, x: 1 / 0))
    assert "1 / 0" in str(raised.traceback[-1].statement)


def penalty(coefficient):
    return lambda terms: terms.loss + coefficient * (terms.log_ratio**2).mean()


def test_resuming_with_another_network_or_loss_is_refused():
    run = stopped(network=Mlp(), loss=penalty(0.5))
    for keywords, message in [
        ({"network": Mlp(activation="relu"), "loss": penalty(0.5)}, "`network` has changed"),
        ({"network": Mlp(), "loss": penalty(0.6)}, "`loss` has changed"),
        ({"network": Mlp()}, "began with a `loss`"),
        ({"loss": penalty(0.5)}, "pass it again as `network=`"),
    ]:
        with pytest.raises((RunError, ConfigError), match=message):
            Run(run.path, **keywords).resume(progress=False)
    with pytest.raises(RunError, match="began with no `loss`"):
        Run(stopped().path, loss=penalty(0.5)).resume(progress=False)
    with_metric = lambda terms: (penalty(0.5)(terms), {"ratio": terms.log_ratio})  # noqa: E731
    resumed = Run(run.path, network=Mlp(), loss=with_metric).resume(progress=False)
    assert resumed.digest == short(network=Mlp(), loss=penalty(0.5)).digest


@pytest.mark.parametrize("overrides", [{}, {"env": "array:CartPole-v1"}, {"network.gru": 4}])
def test_the_usual_loss_from_python_gives_the_usual_digest(overrides):
    usual = short(overrides=overrides).digest
    assert short(loss=lambda terms: terms.loss, overrides=overrides).digest == usual
    assert short(loss=penalty(1.0), overrides=overrides).digest != usual


def test_a_loss_changes_terms_and_logs_its_own_value_and_metrics():
    def loss(terms):
        assert terms.surrogate.shape == terms.policy.entropy().shape == (128,)
        terms.surrogate = jnp.full(128, 3.0)
        terms.value_errors = jnp.full(128, 8.0)
        return terms.loss + 10, {"total": terms.policy.probs().sum(axis=-1), "own/clip": terms.clip}

    settings = {"ppo.value_coef": 0.25, "ppo.entropy_coef": 0.0, "ppo.clip": 0.125}
    logged = short(loss=loss, overrides=settings).metrics[-1]
    assert logged["train/loss"] == -3 + 0.25 * 8 + 10
    assert (logged["train/total"], logged["own/clip"]) == (pytest.approx(1), 0.125)


@pytest.mark.parametrize(
    ("config", "loss", "error", "message"),
    [
        ("ppo_cartpole", lambda terms: terms.surrogate, TypeError, "must give a float scalar"),
        ("ppo_cartpole", lambda terms: terms.values, AttributeError, "values"),
        ("ppo_cartpole", lambda terms: (terms.loss, {"loss": 1.0}), ValueError, "another name"),
        ("dqn_cartpole", lambda terms: terms.loss, ConfigError, "`ppo` alone"),
    ],
)
def test_a_mistake_in_a_loss_is_raised_before_anything_is_written(config, loss, error, message):
    with pytest.raises(error, match=message):
        short(config, loss=loss)
    assert not list(Path().glob("runs/*/*"))


def test_the_examples_learn(capsys):
    runpy.run_path(ROOT / "examples/custom_network.py", run_name="__main__")
    assert capsys.readouterr().out == "[1, 0]\n"
    runpy.run_path(ROOT / "examples/custom_loss.py", run_name="__main__")
    # Acting at random earns about 22.
    assert float(capsys.readouterr().out.split()[0]) > 100
