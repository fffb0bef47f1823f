#!/usr/bin/env python3
"""Play a self-play run's greedy policy against a searching opponent, in PettingZoo's own game.

Tic-tac-toe is searched to its end, and Connect Four for two plies: the opponent wins if it can, and
otherwise avoids a move after which it loses at once. It breaks ties at random. This needs the
Python package and `pettingzoo[classic]`.
"""

import argparse
import random
from collections import Counter
from functools import cache

from pettingzoo.classic import connect_four_v3, tictactoe_v3

import keyfold

#: Each game's module, rows, columns, length of a winning line, and the plies that are searched.
GAMES = {
    "TicTacToe-v0": (tictactoe_v3, 3, 3, 3, 9),
    "ConnectFour-v0": (connect_four_v3, 6, 7, 4, 2),
}
#: Row by row: 1 for a piece of the player to move, -1 for one of the other, and 0 for no piece.
Board = tuple[int, ...]


class Search:
    def __init__(self, rows: int, columns: int, length: int) -> None:
        self.rows = rows
        self.columns = columns
        self.has_gravity = length == 4
        self.lines = [
            [(row + down * at) * columns + column + right * at for at in range(length)]
            for row in range(rows)
            for column in range(columns)
            for down, right in [(0, 1), (1, 0), (1, 1), (1, -1)]
            if row + down * (length - 1) < rows and 0 <= column + right * (length - 1) < columns
        ]
        self.values = cache(self._values)

    def cells(self, board: Board) -> dict[int, int]:
        """The cell that each legal action fills."""
        empty = [cell for cell, piece in enumerate(board) if not piece]
        return {cell % self.columns if self.has_gravity else cell: cell for cell in empty}

    def _values(self, board: Board, plies: int) -> dict[int, int]:
        """Each legal action's result for the player to move, as far as `plies` show it."""
        values = {}
        for action, cell in self.cells(board).items():
            after = (*board[:cell], 1, *board[cell + 1 :])
            if any(all(after[at] == 1 for at in line) for line in self.lines if cell in line):
                values[action] = 1
            else:
                replies = self.values(tuple(-it for it in after), plies - 1) if plies > 1 else {}
                values[action] = -max(replies.values(), default=0)
        return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="folders of single runs")
    parser.add_argument("--games", type=int, default=1000)
    arguments = parser.parse_args()
    for run in map(keyfold.Run, arguments.runs):
        module, *shape, plies = GAMES[run.config["env"]]
        env, search, policy, rng = module.env(), Search(*shape), run.policy(), random.Random(0)
        results = Counter[int]()
        for game in range(arguments.games):
            env.reset()
            seat = env.possible_agents[game % 2]
            while not any(env.terminations.values()):
                seen = env.observe(env.agent_selection)
                if env.agent_selection == seat:
                    env.step(policy.act(seen))
                    continue
                planes = seen["observation"].astype(int)
                values = search.values(tuple((planes[..., 0] - planes[..., 1]).flat), plies)
                env.step(rng.choice([it for it in values if values[it] == max(values.values())]))
            results[env.rewards[seat]] += 1
        won, drawn, lost = (100 * results[it] / arguments.games for it in (1, 0, -1))
        print(f"{run.path}: {won:.1f}% won, {drawn:.1f}% drawn, {lost:.1f}% lost")


if __name__ == "__main__":
    main()
