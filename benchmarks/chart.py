"""Draws docs/performance.svg from the tables of docs/performance.md that end in a speed ratio."""

import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
WIDTH, LINE, EVEN, PER_DOUBLING = 860, 20, 600, 150  # EVEN is where a ratio of 1 lies


def ratios(text: str) -> list[tuple[str, float]]:
    rows, title = [], None
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if not line.startswith("|"):
            title = None
        elif cells[-1] == "Speed ratio":
            title = cells[0]
        elif title and not line.startswith("|-"):
            rows.append((f"{title}: {cells[0]}", float(cells[-1].strip("*"))))
    return rows


def drawing(rows: list[tuple[str, float]]) -> str:
    height = (len(rows) + 2) * LINE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{EVEN}" y="14" text-anchor="middle">slower than the peer | faster than the peer</text>',
    ]
    for number, (label, ratio) in enumerate(rows, 1):
        top, length = number * LINE + 4, math.log2(ratio) * PER_DOUBLING
        colour, left = ("#2a7f62", EVEN) if ratio >= 1 else ("#c0504d", EVEN + length)
        parts += [
            f'<text x="8" y="{top + 12}">{escape(label)}</text>',
            f'<rect x="{left:.0f}" y="{top}" width="{max(abs(length), 1):.0f}" height="15" fill="{colour}"/>',
            f'<text x="{EVEN + max(length, 0) + 6:.0f}" y="{top + 12}">{ratio:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    text = (DOCS / "performance.md").read_text(encoding="utf-8")
    (DOCS / "performance.svg").write_text(drawing(ratios(text)), encoding="utf-8")
