#!/usr/bin/env python3
"""Train each preset on seeds that were not used in tuning, and rewrite its row of the docs."""

import argparse
import json
import re
import statistics
import subprocess
import tempfile

from compare import ROOT, build

PAGE = ROOT / "docs/algorithms.md"
SETTINGS = ["--set=eval={every: 0, episodes: 200}", "--json"]
GAMES = ["asterix", "freeway", "seaquest", "space_invaders"]
SLOW = [
    *(f"pqn_{game}" for game in GAMES),
    "dqn_bit_flip",
    "sac_point_goal",
    "sac_pendulum_no_velocity",
]
FEWER_SEEDS = dict.fromkeys(SLOW, "1000..1005")


def measure(executable: str, preset: str) -> str:
    """The preset's row of the table."""
    seeds = "--seeds=" + FEWER_SEEDS.get(preset, "1000..1010")
    with tempfile.TemporaryDirectory() as out:
        argv = [executable, "train", preset, "--out", out, seeds, *SETTINGS]
        trained = subprocess.check_output(argv)
        report = json.loads(subprocess.check_output([executable, "report", out, "--json"]))
    runs, iqm = list(map(json.loads, trained.splitlines())), report["groups"][0]["iqm"]
    digits = 2 if abs(iqm["value"]) < 10 else 1
    worst = min(run["eval_return"] for run in runs)
    value, low, high, least = (f"{x:.{digits}f}" for x in [*iqm.values(), worst])
    seconds = statistics.median(run["seconds"] for run in runs)
    steps = runs[0]["steps"]
    return f"| `{preset}` | {steps:,} | {seconds:.1f} | {value} | {low} to {high} | {least} |"


def scores_table() -> str:
    """The section of the docs that this script measures. Other presets are scored in other ways."""
    return PAGE.read_text().split("\n## Scores\n")[1].split("\n## ")[0]


def main() -> None:
    known = re.findall(r"^\| `(\w+)` \|", scores_table(), flags=re.MULTILINE)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=known, help="default: all")
    chosen, executable = parser.parse_args().presets, build("build", "--release")
    for preset in chosen:
        row = measure(executable, preset)
        print(row, flush=True)
        table = scores_table()
        rewritten, rows = re.subn(rf"^\| `{preset}` \|.*$", row, table, flags=re.MULTILINE)
        if rows != 1:
            parser.error(f"{PAGE} needs one row for {preset}")
        PAGE.write_text(PAGE.read_text().replace(table, rewritten))


if __name__ == "__main__":
    main()
