#!/usr/bin/env python3
"""Draw the README's chart from the table of training speeds in docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
# A row of the table: the workload, our rate, the peer and its rate, and the ratio.
ROW = re.compile(r"^\| `([\w-]+)` \| [\d,]+ \|.*\| [\d,]+ \| ([\d.]+) \|$", re.MULTILINE)
LEFT, TOP, UNIT, PITCH = 160, 56, 220, 26


def main() -> None:
    rows = [
        (name, float(ratio))
        for name, ratio in ROW.findall((DOCS / "performance.md").read_text())
        if not re.fullmatch(r"ppo-cartpole-\d+", name)
    ]
    width = LEFT + round(UNIT * max(ratio for _, ratio in rows)) + 70
    bottom, level = TOP + PITCH * len(rows), LEFT + UNIT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 12}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Steps a second on one core</text>',
    ]
    for at, (name, ratio) in enumerate(rows):
        top, length = TOP + PITCH * at, round(UNIT * ratio)
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length}" height="19" fill="#3b82c4"/>',
            f'<text x="{LEFT + length + 6}" y="{top + 14}">{ratio:.2f}&#215;</text>',
        ]
    parts += [
        f'<path d="M{level} {TOP - 8}V{bottom}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{level}" y="{TOP - 14}" text-anchor="middle">the fastest peer</text>',
        "</svg>\n",
    ]
    (DOCS / "speed.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
