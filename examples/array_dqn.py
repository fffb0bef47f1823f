"""A double DQN of your own, on `keyfold.array` and keyfold's buffer: `python array_dqn.py`.

The agent is ordinary JAX code. It runs on JAX and optax too, if you change the three imports.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import keyfold
import keyfold.array as jax
import keyfold.array.numpy as jnp
import keyfold.array.optim as optax

STEPS = 40_000
WARMUP = 1_000
BATCH = 128
WIDTHS = [4, 128, 128, 2]

optimizer = optax.adam(1e-3)


class Learner(NamedTuple):
    params: Any
    target_params: Any
    optimizer_state: Any


def init_params(key: Any) -> list[dict[str, jax.Array]]:
    initialize = jax.nn.initializers.lecun_normal()
    keys = jax.random.split(key, len(WIDTHS) - 1)
    return [
        {"weight": initialize(key, (inputs, outputs)), "bias": jnp.zeros(outputs)}
        for key, inputs, outputs in zip(keys, WIDTHS[:-1], WIDTHS[1:], strict=True)
    ]


def q_values(params: Any, x: Any) -> jax.Array:
    for layer in params[:-1]:
        x = jax.nn.relu(x @ layer["weight"] + layer["bias"])
    return x @ params[-1]["weight"] + params[-1]["bias"]


def td_error(params: Any, target_params: Any, step: dict[str, Any], discount: Any) -> jax.Array:
    """The error of one transition. The buffer's `discount` is 0 where the episode terminated."""
    best = q_values(params, step["next_observation"]).argmax()
    later = q_values(target_params, step["next_observation"])[best]
    return step["reward"] + discount * later - q_values(params, step["observation"])[step["action"]]


@jax.jit
def greedy_action(params: Any, observation: Any) -> jax.Array:
    return q_values(params, observation).argmax()


@jax.jit
def update(learner: Learner, batch: dict[str, Any], discounts: Any) -> Learner:
    def loss(params: Any) -> jax.Array:
        errors = jax.vmap(td_error, (None, None, 0, 0))
        return jnp.mean(errors(params, learner.target_params, batch, discounts) ** 2)

    grads = jax.grad(loss)(learner.params)
    updates, state = optimizer.update(grads, learner.optimizer_state)
    return Learner(optax.apply_updates(learner.params, updates), learner.target_params, state)


class Agent:
    def __init__(self, seed: int) -> None:
        params = init_params(jax.random.key(seed))
        self.learner = Learner(params, params, optimizer.init(params))

    def act(self, observation: Any) -> int:
        return int(greedy_action(self.learner.params, observation))

    def learn(self, sample: keyfold.Sample) -> None:
        self.learner = update(self.learner, sample.batch, sample.discounts)

    def update_target(self) -> None:
        self.learner = self.learner._replace(target_params=self.learner.params)


def train(agent: Any, steps: int, seed: int) -> Iterator[tuple[int, float]]:
    """Trains on CartPole, and gives the step and the return at the end of each episode."""
    env = gymnasium.make("keyfold/CartPole-v1")
    key = keyfold.Key(seed).fold_in(100)
    dice = np.random.default_rng(seed)
    observation, _ = env.reset(seed=seed)
    example = {
        "observation": observation,
        "action": 0,
        "reward": 0.0,
        "next_observation": observation,
        "terminated": False,
        "truncated": False,
    }
    buffer = keyfold.ReplayBuffer(50_000, example, n_step=3, gamma=0.99)
    episode_return = 0.0
    for step in range(1, steps + 1):
        explores = dice.random() < max(1 - step / 8_000, 0.02)
        action = int(dice.integers(2)) if explores else agent.act(observation)
        next_observation, reward, terminated, truncated, _ = env.step(action)
        buffer.add(
            observation=observation,
            action=action,
            reward=reward,
            next_observation=next_observation,
            terminated=terminated,
            truncated=truncated,
        )
        observation = next_observation
        episode_return += float(reward)
        if terminated or truncated:
            yield step, episode_return
            observation, _ = env.reset()
            episode_return = 0.0

        if step > WARMUP and step % 4 == 0:
            agent.learn(buffer.sample(key.fresh(), BATCH))
        if step % 500 == 0:
            agent.update_target()


def main() -> None:
    returns = []
    for step, episode_return in train(Agent(seed=0), STEPS, seed=0):
        returns.append(episode_return)
        if len(returns) % 25 == 0:
            print(f"step {step}: mean return {np.mean(returns[-25:]):.0f}")


if __name__ == "__main__":
    main()
