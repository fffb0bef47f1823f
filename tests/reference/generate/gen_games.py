"""Recordings of mpe2's `simple_spread_v4`, and of PettingZoo's tic-tac-toe and Connect Four."""

from typing import Any

import numpy as np
from mpe2 import simple_spread_v4
from pettingzoo.classic import connect_four_v3, tictactoe_v3

from cases import EXACT, Suite, close


def towards(offset: np.ndarray) -> int:
    """The discrete action that moves an agent along most of `offset`."""
    axis = int(abs(offset[1]) > abs(offset[0]))
    return 1 + 2 * axis + int(offset[axis] > 0)


def record_spread(s: Suite, agents: int, is_continuous: bool, collides: bool) -> None:
    options = {"N": agents, "local_ratio": s.real(0, 1), "continuous_actions": is_continuous}
    env = simple_spread_v4.parallel_env(**options)
    observations, _ = env.reset(seed=s.size(0, 2**30))
    world = env.unwrapped.world
    start = {
        "positions": np.array([it.state.p_pos for it in world.agents]),
        "landmarks": np.array([it.state.p_pos for it in world.landmarks]),
    }
    names = env.possible_agents
    seen = [[observations[name] for name in names]]
    actions, rewards = [], []
    while env.agents:
        if is_continuous:
            chosen: Any = np.abs(s.floats(agents, 5, scale=0.5)).clip(0, 1)
        elif collides:
            chosen = np.array([towards(-it.state.p_pos) for it in world.agents], np.int32)
        else:
            chosen = s.rng.integers(0, 5, agents, np.int32)
        given = {
            name: it if is_continuous else int(it) for name, it in zip(names, chosen, strict=True)
        }
        observations, paid, terminated, truncated, _ = env.step(given)
        assert not any(terminated.values()) and all(truncated.values()) == (not env.agents)
        actions.append(chosen)
        seen.append([observations[name] for name in names])
        rewards.append([paid[name] for name in names])
    expect = {
        "agents": names,
        "observations": np.array(seen, np.float32),
        "rewards": np.array(rewards, np.float32),
        "time_limit": len(actions),
    }
    inputs = options | start | {"actions": np.array(actions)}
    s.add("spread", [], inputs, expect=expect, tol=close(1e-6, 1e-7))


def play(s: Suite, module: Any, ends_illegally: bool) -> tuple[list[int], dict[str, Any]]:
    """Random moves, with what the player to move saw, and what each move paid."""
    env = module.env()
    env.reset(seed=0)
    moves: list[int] = []
    players, boards, masks, rewards = [], [], [], []
    while not any(env.terminations.values()):
        seen = env.observe(env.agent_selection)
        players.append(env.agent_selection)
        boards.append(seen["observation"])
        masks.append(seen["action_mask"])
        is_illegal = ends_illegally and not seen["action_mask"].all()
        moves.append(int(s.rng.choice(np.flatnonzero(seen["action_mask"] != is_illegal))))
        env.step(moves[-1])
        rewards.append([env.rewards[name] for name in env.possible_agents])
    return moves, {
        "players": players,
        "observations": np.array(boards, np.uint8),
        "masks": np.array(masks, bool),
        "rewards": np.array(rewards, np.float32),
    }


def record_games(s: Suite, name: str, module: Any, count: int) -> None:
    s.file = name
    games = [play(s, module, ends_illegally=False) for _ in range(count)]
    # Random play seldom fills a board of Connect Four, or even one of its columns.
    for ends_illegally, last_rewards in [(False, 0), (True, -1)]:
        while (game := play(s, module, ends_illegally))[1]["rewards"][-1].sum() != last_rewards or (
            game[1]["rewards"][-1].max() > 0
        ):
            pass
        games.append(game)
    for moves, expect in games:
        s.add("game", [name], {"moves": moves}, expect=expect, tol=EXACT)


def main() -> None:
    s = Suite("games", __doc__)
    s.file = "spread"
    for agents in (1, 2, 3, 3, 4):
        for is_continuous, collides in [(False, False), (False, True), (True, False)]:
            record_spread(s, agents, is_continuous, collides)
    record_games(s, "tic_tac_toe", tictactoe_v3, 40)
    record_games(s, "connect_four", connect_four_v3, 40)
    s.write()


if __name__ == "__main__":
    main()
