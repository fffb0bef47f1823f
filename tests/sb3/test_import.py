"""Imported models against Stable-Baselines3 itself, which gives every expected value."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import keyfold

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings("ignore:in keyfold")

VECTOR = spaces.Box(-3, 7, (5,))
IMAGE = spaces.Box(0, 255, (44, 52, 3), np.uint8)
MIXED = spaces.Dict(
    picture=IMAGE,
    day=spaces.Discrete(4),
    dials=spaces.MultiDiscrete([2, 3]),
    grid=spaces.Box(-1, 1, (2, 3, 4)),
    flags=spaces.MultiBinary(3),
    codes=spaces.Box(0, 9, (3, 2), np.uint8),
    prices=VECTOR,
)
CHOICE = spaces.Discrete(4)
FORCES = spaces.Box(np.float32([-1, 0, -2]), np.float32([1, 3, -1]))
ACTIONS = {PPO: FORCES, A2C: CHOICE, DQN: CHOICE, SAC: FORCES, TD3: FORCES}


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space = observations
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        reward = 30 * self.np_random.random()
        return self.observation_space.sample(), reward, reward < 3, False, {}


def batch_of(space, count=64):
    space = gymnasium.vector.utils.batch_space(space, count)
    space.seed(1)
    return space.sample()


def model_of(algorithm, observations, actions=None, wrap=lambda envs: envs, kind=None, **keywords):
    """A model whose weights and biases are all random, and large enough to matter."""
    envs = wrap(make_vec_env(lambda: Noise(observations, actions or ACTIONS[algorithm]), seed=0))
    if algorithm not in (PPO, A2C):
        keywords = {"buffer_size": 500} | keywords
    usual = "MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy"
    kind = kind or ("CnnPolicy" if observations is IMAGE else usual)
    model = algorithm(kind, envs, seed=0, **keywords)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            fan_in = parameter[0].numel() if parameter.ndim > 1 else 100
            parameter.normal_(0, 0.7 * fan_in**-0.5)
    if isinstance(envs, VecNormalize):
        envs.reset()
        for _ in range(50):
            envs.step([envs.action_space.sample()])
    return model


def assert_acts_alike(model, observations, policy=None):
    policy = policy or keyfold.Policy.from_sb3(model)
    normalizer = model.get_vec_normalize_env()
    seen = normalizer.normalize_obs(observations) if normalizer else observations
    expected = model.predict(seen, deterministic=True)[0]
    np.testing.assert_allclose(policy.act(observations), expected, rtol=0, atol=1e-5)
    return policy, seen


def assert_values_alike(model, observations):
    policy, seen = assert_acts_alike(model, observations)
    tensor = model.policy.obs_to_tensor(seen)[0]
    normalizer = model.get_vec_normalize_env()
    scale = np.sqrt(normalizer.ret_rms.var + normalizer.epsilon) if normalizer else 1
    with torch.no_grad():
        if isinstance(model, DQN):
            found, expected = policy.q_values(observations), model.q_net(tensor)
        elif isinstance(model, PPO | A2C):
            found, expected = policy.value(observations), model.policy.predict_values(tensor)[:, 0]
        else:
            actions = batch_of(model.action_space)
            values = model.critic(tensor, torch.tensor(model.policy.scale_action(actions)))
            found, expected = policy.q_values(observations, actions), torch.cat(values, 1).amin(1)
    np.testing.assert_allclose(found / scale, expected, rtol=1e-5, atol=1e-5)
    return policy


def assert_starts_a_run(model, policy, observations, env_space):
    """With a learning rate of 0, the run ends with the policy that it began with."""
    config = keyfold.config_from_sb3(model)
    name = config["algorithm"]
    short = {"rollout_steps": 8} if name in ("ppo", "a2c") else {"warmup_steps": 8, "batch_size": 4}
    config[name] |= short | {"learning_rate": 0}
    config |= {"total_steps": 16, "eval": {"episodes": 1}}
    policy.save("start.safetensors")
    env = lambda: Noise(env_space, model.action_space)  # noqa: E731
    run = keyfold.train(config, env, init_from="start.safetensors", progress=False)
    # The run's few observations move any statistics a little.
    tolerance = 1e-2 if config["normalize"]["observations"] else 1e-5
    found, expected = run.policy().act(observations), policy.act(observations)
    assert np.isclose(found, expected, rtol=0, atol=tolerance).mean() > (1 - 5 * tolerance)
    return run.policy()


@pytest.mark.parametrize("space", [VECTOR, IMAGE, MIXED], ids=["mlp", "cnn", "multi_input"])
@pytest.mark.parametrize("algorithm", ACTIONS)
def test_each_standard_policy_acts_and_values_alike_and_starts_a_run(algorithm, space):
    model = model_of(algorithm, space)
    policy = assert_values_alike(model, batch_of(space))
    assert_starts_a_run(model, policy, batch_of(space), space)


@pytest.mark.parametrize("clip", [10, 1.5, 50])
@pytest.mark.parametrize("algorithm", ACTIONS)
def test_a_vec_normalize_comes_along_with_its_own_limit(algorithm, clip):
    model = model_of(algorithm, VECTOR, wrap=lambda envs: VecNormalize(envs, clip_obs=clip))
    policy = assert_values_alike(model, batch_of(VECTOR))
    assert_acts_alike(model, batch_of(spaces.Box(-40, 40, (5,))), policy)
    assert_starts_a_run(model, policy, batch_of(VECTOR), VECTOR)


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_only_the_chosen_keys_are_normalised(algorithm):
    wrap = lambda envs: VecNormalize(envs, norm_obs_keys=["grid"])  # noqa: E731
    assert_values_alike(model_of(algorithm, MIXED, wrap=wrap), batch_of(MIXED))


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "keywords"),
    [
        (PPO, spaces.Discrete(6), spaces.MultiDiscrete([2, 5]), {}),
        (PPO, spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(4), {}),
        (A2C, spaces.Box(-1, 1, (2, 3, 4)), spaces.Box(-0.1, 0.1, (2, 2)), {"net_arch": []}),
        (PPO, VECTOR, CHOICE, {"net_arch": {"pi": [7], "vf": [9, 3]}, "activation_fn": nn.ELU}),
        (PPO, VECTOR, FORCES, {"activation_fn": nn.GELU}),
        (PPO, IMAGE, CHOICE, {"net_arch": [8], "activation_fn": nn.ReLU}),
        (PPO, IMAGE, CHOICE, {"net_arch": [8]}),
        (A2C, IMAGE, CHOICE, {"share_features_extractor": False}),
        (DQN, spaces.Box(0, 255, (2, 40, 40), np.uint8), CHOICE, {}),
        (SAC, VECTOR, FORCES, {"n_critics": 3, "net_arch": {"pi": [6], "qf": [5, 4]}}),
        (SAC, IMAGE, FORCES, {"share_features_extractor": True, "net_arch": [8]}),
    ],
)
def test_other_spaces_and_layers(algorithm, observations, actions, keywords):
    model = model_of(algorithm, observations, actions, policy_kwargs=keywords)
    policy = assert_values_alike(model, batch_of(observations))
    assert_starts_a_run(model, policy, batch_of(observations), observations)


def test_an_image_that_is_flattened_or_not_divided():
    assert_values_alike(model_of(DQN, IMAGE, kind="MlpPolicy"), batch_of(IMAGE))
    floats = spaces.Box(0, 1, (2, 40, 44))
    model = model_of(PPO, floats, kind="CnnPolicy", policy_kwargs={"normalize_images": False})
    assert_starts_a_run(
        model, assert_values_alike(model, batch_of(floats)), batch_of(floats), floats
    )


@pytest.mark.parametrize(
    ("algorithm", "keywords"), [(PPO, {}), (PPO, {"squash_output": True}), (SAC, {})]
)
def test_state_dependent_noise(algorithm, keywords):
    model = model_of(algorithm, VECTOR, use_sde=True, sde_sample_freq=4, policy_kwargs=keywords)
    policy = assert_values_alike(model, batch_of(VECTOR))
    assert_starts_a_run(model, policy, batch_of(VECTOR), VECTOR)


def test_the_distribution_is_the_same():
    model = model_of(PPO, VECTOR)
    observations, actions = batch_of(VECTOR), batch_of(FORCES)
    with torch.no_grad():
        expected = model.policy.evaluate_actions(torch.tensor(observations), torch.tensor(actions))
    found = keyfold.Policy.from_sb3(model).log_prob(observations, actions)
    np.testing.assert_allclose(found, expected[1], rtol=1e-5)


@pytest.mark.parametrize("space", [VECTOR, IMAGE], ids=["vector", "image"])
def test_stacked_frames_act_alike_once_the_stack_is_full(space):
    model = model_of(PPO, space, wrap=lambda envs: VecFrameStack(envs, 3))
    frames = batch_of(space, 8)
    model.save("model.zip")
    loaded = keyfold.Policy.from_sb3(PPO.load("model.zip"), env=Noise(space, FORCES))
    for policy in (keyfold.Policy.from_sb3(model), loaded):
        player = keyfold.Player(policy)
        found = [player.act(frame, at == 0) for at, frame in enumerate(frames)][2:]
        stacks = np.concatenate([frames[:-2], frames[1:-1], frames[2:]], -1)
        np.testing.assert_allclose(found, model.predict(stacks, deterministic=True)[0], atol=1e-5)
    assert keyfold.config_from_sb3(model)["frame_stack"] == 3


def test_a_normaliser_may_be_below_or_above_the_stack():
    for wrap in (
        lambda envs: VecFrameStack(VecNormalize(envs), 2),
        lambda envs: VecNormalize(VecFrameStack(envs, 2)),
    ):
        model = model_of(PPO, VECTOR, wrap=wrap, n_steps=64).learn(64)
        moments = model.get_vec_normalize_env().obs_rms
        stacks = batch_of(spaces.Box(-3, 7, (2, 5)))
        rows = stacks.reshape(-1, moments.mean.size)
        seen = ((rows - moments.mean) / np.sqrt(moments.var + 1e-8)).reshape(-1, 10)
        found = keyfold.Policy.from_sb3(model).act(stacks)
        np.testing.assert_allclose(found, model.predict(seen, deterministic=True)[0], atol=1e-5)
    model.save("model.zip")
    with pytest.warns(match="trained with a `VecNormalize`"):
        keyfold.Policy.from_sb3(PPO.load("model.zip"))


class Own(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 12)
        self.picture = nn.Sequential(
            nn.Conv2d(3, 4, (5, 3), stride=(3, 2), padding=1),
            nn.LeakyReLU(0.2),
            nn.MaxPool2d(3, 2, 1),
            nn.AvgPool2d(2),
            nn.AdaptiveAvgPool2d((2, 4)),
            nn.Flatten(),
        )
        self.prices = nn.Sequential(nn.Conv1d(1, 3, 2), nn.ReLU(True), nn.MaxPool1d(2))
        self.joined = nn.Sequential(nn.Linear(67, 12), nn.LayerNorm(12), nn.SiLU())
        self.register_buffer("offset", torch.tensor([0.5, -1.0, 2.0]))

    def forward(self, seen):
        prices = self.prices(seen["prices"][:, 1:].unsqueeze(1)).mean(-1) - self.offset
        grid = seen["grid"].permute(0, 3, 1, 2).reshape(len(prices), -1)
        rest = [seen["day"].flatten(1), seen["codes"][:, 0] / 9, seen["dials"][:, :2].softmax(1)]
        return self.joined(torch.cat([self.picture(seen["picture"]), prices, grid, *rest], 1))


@pytest.mark.parametrize("algorithm", ACTIONS)
def test_a_feature_extractor_of_ones_own_comes_along_with_its_critics(algorithm):
    layers = [16] if algorithm is DQN else {"pi": [16], "vf": [7, 5], "qf": [7, 5]}
    keywords = {"features_extractor_class": Own, "net_arch": layers}
    model = model_of(algorithm, MIXED, policy_kwargs=keywords)
    observations = batch_of(MIXED)
    policy = assert_values_alike(model, observations)
    heir = assert_starts_a_run(model, policy, observations, MIXED)
    np.testing.assert_allclose(heir.value(observations), policy.value(observations), atol=1e-5)
    with pytest.raises(keyfold.ConfigError, match="`network.hidden`.*policy_kwargs"):
        overrides = {"network.hidden": [8]}
        keyfold.train(keyfold.config_from_sb3(model), "Pendulum-v1", overrides=overrides)


def test_critics_that_cannot_come_along_get_a_warning():
    model = model_of(SAC, VECTOR, policy_kwargs={"activation_fn": nn.GELU})
    with pytest.warns(match="critics.*start untrained"):
        assert_acts_alike(model, batch_of(VECTOR))


def applying(layer, forward):
    """A model whose extractor is `forward(layer, observations)`, for observations of `[6, 4]`."""

    class Applied(BaseFeaturesExtractor):
        def __init__(self, space):
            super().__init__(space, forward(layer, torch.zeros(2, 6, 4))[0].numel())
            self.layer = layer

        def forward(self, seen):
            return forward(self.layer, seen).flatten(1)

    keywords = {"features_extractor_class": Applied}
    return model_of(PPO, spaces.Box(-3, 7, (6, 4)), policy_kwargs=keywords)


@pytest.mark.parametrize(
    ("layer", "forward"),
    [
        (nn.Linear(4, 3), lambda f, x: f(x).max(1).values - f(x).min(1)[0] + f(x).amin(1)),
        (nn.Linear(4, 3), lambda f, x: torch.stack([f(x).std(1), f(x).var(1, unbiased=False)], 1)),
        (nn.Linear(4, 3), lambda f, x: f(x[:, [0, 3]])),
        (nn.Linear(4, 4), lambda f, x: torch.maximum(*f(x).chunk(2, -1))),
        (nn.Linear(4, 3), lambda f, x: torch.where(x[..., :1] > 2, f(x), 0) * (x[..., 1:] < 5)),
        (nn.Embedding(4, 3), lambda f, x: f(x.argmax(-1))),
        (nn.Embedding(8, 3), lambda f, x: f(x[:, 0].abs().long())),
        (nn.BatchNorm1d(6), lambda f, x: f(x)),
        (nn.GRU(4, 3, batch_first=True), lambda f, x: f(x)[0][:, -1]),
        (nn.LSTM(4, 3, batch_first=True), lambda f, x: f(x)[0][:, -1]),
        (nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), lambda f, x: f(x).mean(1)),
    ],
    ids=lambda it: type(it).__name__,
)
def test_the_usual_operations_are_recorded_and_exported(layer, forward):
    model = applying(layer, forward)
    observations = batch_of(model.observation_space)
    model.policy.set_training_mode(False)
    policy = assert_values_alike(model, observations)
    assert_starts_a_run(model, policy, observations, model.observation_space)
    policy.export_onnx("policy.onnx")
    [found] = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": observations})
    np.testing.assert_allclose(found, policy.act(observations), atol=1e-5)


@pytest.mark.parametrize("activation", [nn.Tanh, nn.GELU], ids=["built_in", "recorded"])
def test_observations_far_from_zero_act_alike(activation):
    # In float32, a mean of this size is off by up to 1/700 of the standard deviation.
    pascals = spaces.Box(101_320, 101_330, (5,))
    model = model_of(PPO, pascals, wrap=VecNormalize, policy_kwargs={"activation_fn": activation})
    model.get_vec_normalize_env().obs_rms.mean[:] = 101_325.003
    model.get_vec_normalize_env().obs_rms.var[:] = 8
    assert_values_alike(model, batch_of(pascals))


def test_evaluate_policy_scores_an_imported_policy_as_it_scores_the_model():
    model = model_of(PPO, gymnasium.make("CartPole-v1").observation_space, spaces.Discrete(2))
    expected, found = (
        evaluate_policy(it, make_vec_env("CartPole-v1", 3, seed=0), return_episode_rewards=True)
        for it in (model, keyfold.Policy.from_sb3(model))
    )
    assert found == expected


def test_a_saved_model_exports_and_its_zip_gets_advice():
    model = model_of(PPO, VECTOR, wrap=VecNormalize, policy_kwargs={"activation_fn": nn.GELU})
    model.save("model.zip")
    model.get_env().save("statistics.pkl")
    statistics = VecNormalize.load("statistics.pkl", make_vec_env(lambda: Noise(VECTOR, FORCES)))
    keyfold.Policy.from_sb3(PPO.load("model.zip"), statistics).save("policy.safetensors")
    policy = keyfold.Policy("policy.safetensors")
    observations = batch_of(VECTOR)
    seen = assert_acts_alike(model, observations, policy)[1]
    policy.export_onnx("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    found = session.run(None, {session.get_inputs()[0].name: observations})[0]
    np.testing.assert_allclose(found, model.predict(seen, deterministic=True)[0], atol=1e-5)
    with pytest.raises(OSError, match="zip archive.*Policy.from_sb3"):
        keyfold.Policy("model.zip")
    with pytest.raises(keyfold.RunError, match="zip archive.*Policy.from_sb3"):
        keyfold.train("ppo_cartpole", init_from="model.zip")


def test_a_fine_tuned_ppo_starts_at_its_sources_score():
    envs = VecNormalize(make_vec_env("CartPole-v1", 8, seed=0))
    model = PPO("MlpPolicy", envs, n_steps=32, batch_size=256, learning_rate=1e-3, seed=0)
    model.learn(20_000)
    envs.training = envs.norm_reward = False
    source = evaluate_policy(model, envs, 40)[0]
    envs.norm_reward = True
    keyfold.Policy.from_sb3(model).save("start.safetensors")
    config = keyfold.config_from_sb3(model) | {"eval": {"every": 256, "episodes": 40}}
    config["total_steps"] = 512
    run = keyfold.train(config, "CartPole-v1", init_from="start.safetensors", progress=False)
    # A random policy scores about 22.
    assert source > 300
    assert run.metrics[0]["eval/mean_reward"] > 0.85 * source


def test_the_settings_are_the_models():
    keywords = {"optimizer_class": torch.optim.AdamW, "optimizer_kwargs": {"weight_decay": 0.1}}
    model = PPO(
        "MlpPolicy",
        make_vec_env("Pendulum-v1", 3),
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.3 if left > 0.5 else 0.1,
        n_steps=16,
        batch_size=24,
        n_epochs=2,
        ent_coef=0.02,
        target_kl=0.03,
        seed=7,
        policy_kwargs=keywords | {"log_std_init": -1.5},
    ).learn(96)
    config = keyfold.config_from_sb3(model)
    assert (config["num_envs"], config["total_steps"], config["seed"]) == (3, 96, 7)
    assert config["normalize"] == {"observations": False, "rewards": False, "actions": False}
    expected = {
        "learning_rate": {"from": 1e-3, "to": 0},
        "clip": {"from": 0.3, "steps": [{"at": 0.5, "to": 0.1}]},
        "rollout_steps": 16,
        "minibatch_size": 24,
        "epochs": 2,
        "entropy_coef": 0.02,
        "target_kl": 0.03,
        "log_std_init": -1.5,
        "optimizer": {"adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "weight_decay": 0.1}},
    }
    assert {key: config["ppo"][key] for key in expected} == expected
    assert keyfold.train(config, "Pendulum-v1", progress=False).steps == 96

    noise = OrnsteinUhlenbeckActionNoise(np.zeros(3), np.full(3, 0.5))
    td3 = keyfold.config_from_sb3(model_of(TD3, VECTOR, action_noise=noise, train_freq=5))["td3"]
    assert td3["noise"] == {"ornstein_uhlenbeck": {"std": 0.5, "theta": 0.15, "dt": 0.01}}
    assert (td3["train_every"], td3["buffer_size"]) == (5, 500)
    sac = keyfold.config_from_sb3(model_of(SAC, VECTOR, ent_coef=0.2))["sac"]
    assert (sac["temperature"], sac["learn_temperature"]) == (0.2, False)
    goals = spaces.Dict(achieved_goal=VECTOR, desired_goal=VECTOR)
    her = {"replay_buffer_class": HerReplayBuffer, "replay_buffer_kwargs": {"n_sampled_goal": 2}}
    dqn = keyfold.config_from_sb3(model_of(DQN, goals, **her))["dqn"]
    assert dqn["hindsight"] == {"goals": 2, "strategy": "future"}


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return -super()._predict(observation, deterministic)


def test_what_has_no_counterpart_is_refused_by_name():
    unclipped = lambda envs: VecNormalize(envs, clip_obs=np.inf)  # noqa: E731
    for model, name in [
        (applying(nn.Identity(), lambda _, x: x.sort(1)[0]), r"`sort`.*test_import.py:\d+"),
        (model_of(PPO, VECTOR, wrap=unclipped), "clip_obs=inf"),
        (model_of(PPO, VECTOR, kind=Contrary), "Contrary"),
    ]:
        with pytest.raises(keyfold.ConfigError, match=name):
            keyfold.Policy.from_sb3(model)
    uneven = NormalActionNoise(np.zeros(3), np.array([0.1, 0.2, 0.3]))
    adagrad = {"optimizer_class": torch.optim.Adagrad}
    for model, name in [
        (model_of(DQN, VECTOR, tau=0.5), "tau=0.5"),
        (model_of(SAC, VECTOR, train_freq=(1, "episode")), "train_freq"),
        (model_of(TD3, VECTOR, action_noise=uneven), "action_noise"),
        (model_of(DDPG, VECTOR, FORCES), "n_critics=1"),
        (model_of(A2C, VECTOR, policy_kwargs=adagrad), "Adagrad"),
    ]:
        # These settings matter only in training, so the policy still comes along.
        assert_acts_alike(model, batch_of(VECTOR))
        with pytest.raises(keyfold.ConfigError, match=name):
            keyfold.config_from_sb3(model)
    with pytest.raises(TypeError, match="PPO.load"):
        keyfold.Policy.from_sb3("model.zip")
    with pytest.warns(match="clipped to 10, not 5"):
        keyfold.config_from_sb3(model_of(PPO, VECTOR, wrap=lambda it: VecNormalize(it, clip_obs=5)))


def test_the_guide_runs(run_page):
    assert run_page("docs/from-sb3.md")["run"].is_finished
