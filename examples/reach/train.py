"""Trains until the hardest goals are reached: `python examples/reach/train.py`."""

from pathlib import Path

import keyfold


def is_good_enough(progress: keyfold.Progress) -> bool:
    metrics = progress.metrics
    return (
        progress.is_evaluated and metrics["env/level"] > 4 and metrics["eval/success_rate"] > 0.98
    )


if __name__ == "__main__":
    run = keyfold.train(Path(__file__).with_name("reach.yaml"), callback=is_good_enough)
    print(f"{run.end}: success rate {run.evaluate(200).success_rate}")
