#!/usr/bin/env python3
"""Draw the README's chart from the table of training speeds in docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
# A row of the table: the workload, the peer and its rate, and our rate and ratio in each precision.
ROW = re.compile(r"^\| `([\w-]+)` \|.*\| ([\d.]+) \| [\d,]+ \| ([\d.]+) \|$", re.MULTILINE)
#: The later rows vary the first workload's width.
ROWS_DRAWN = 6
LEFT, TOP, UNIT, BAR, GAP = 150, 62, 170, 13, 8
COLOURS = ["#1f5f9e", "#8fbce6"]


def main() -> None:
    training = (DOCS / "performance.md").read_text().split("\n## Training")[1].split("\n## ")[0]
    rows = ROW.findall(training)[:ROWS_DRAWN]
    precisions = {
        "precision: full": {name: float(ratio) for name, ratio, _ in rows},
        "precision: fast": {name: float(ratio) for name, _, ratio in rows},
    }
    tables = list(precisions.values())
    workloads = list(tables[0])
    width = LEFT + round(UNIT * max(table[name] for table in tables for name in workloads)) + 60
    pitch = BAR * len(tables) + GAP
    bottom, level = TOP + pitch * len(workloads), LEFT + UNIT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Steps a second on one Zen 3 core</text>',
    ]
    for row, name in enumerate(workloads):
        parts += [
            f'<text x="{LEFT - 8}" y="{TOP + pitch * row + 17}" text-anchor="end">{name}</text>'
        ]
    for at, (precision, colour) in enumerate(zip(precisions, COLOURS, strict=True)):
        left = LEFT + 160 * at
        parts += [
            f'<rect x="{left}" y="{bottom + 4}" width="11" height="11" fill="{colour}"/>',
            f'<text x="{left + 16}" y="{bottom + 14}">{precision}</text>',
        ]
        for row, name in enumerate(workloads):
            ratio, top = precisions[precision][name], TOP + pitch * row + BAR * at
            end = LEFT + round(UNIT * ratio)
            size = f'width="{end - LEFT}" height="{BAR - 1}"'
            parts += [
                f'<rect x="{LEFT}" y="{top}" {size} fill="{colour}"/>',
                f'<text x="{end + 6}" y="{top + 10}" font-size="11">{ratio:.2f}&#215;</text>',
            ]
    parts += [
        f'<path d="M{level} {TOP - 8}V{bottom - 4}" stroke="black" stroke-dasharray="4 3"/>',
        f'<text x="{level}" y="{TOP - 14}" text-anchor="middle">the fastest peer</text>',
        "</svg>\n",
    ]
    (DOCS / "speed.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
