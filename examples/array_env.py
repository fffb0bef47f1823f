"""CartPole as array code, which is compiled into training: `python examples/array_env.py`."""

import math

import gymnasium

import keyfold
import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold.array import Array

GRAVITY = 9.8
CART_MASS = 1.0
POLE_MASS = 0.1
HALF_LENGTH = 0.5
SECONDS_PER_STEP = 0.02
#: An episode ends once the cart's position or the pole's angle passes these.
MOST_POSITION = 2.4
MOST_ANGLE = math.radians(12)


class CartPole(keyfold.ArrayEnv):
    """The state is the cart's position and velocity, and the pole's angle and angular velocity."""

    observation_space = gymnasium.spaces.Box(-math.inf, math.inf, (4,))
    action_space = gymnasium.spaces.Discrete(2)
    max_episode_steps = 500

    def __init__(self, force: float = 10.0) -> None:
        self.force = force

    def reset(self, key: keyfold.Key) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def step(self, state: Array, action: Array, key: keyfold.Key) -> tuple[Array, float, Array]:
        _, velocity, angle, spin = state
        mass = CART_MASS + POLE_MASS
        sin = jnp.sin(angle)
        cos = jnp.cos(angle)
        force = jnp.where(action == 1, self.force, -self.force)
        push = (force + POLE_MASS * HALF_LENGTH * spin**2 * sin) / mass
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS / mass * cos**2)
        angular_acceleration = (GRAVITY * sin - cos * push) / inertia
        acceleration = push - POLE_MASS * HALF_LENGTH / mass * angular_acceleration * cos

        change = jnp.stack([velocity, acceleration, spin, angular_acceleration])
        state = state + SECONDS_PER_STEP * change
        has_fallen = (abs(state[0]) > MOST_POSITION) | (abs(state[2]) > MOST_ANGLE)
        return state, 1.0, has_fallen

    def observe(self, state: Array) -> Array:
        return state


if __name__ == "__main__":
    runs = keyfold.train("ppo_cartpole", CartPole, seeds=range(4), stack=4)
    print([run.eval_return for run in runs])
