"""A sheet of awkward data."""

import random

from tests.sheet.books import down

FIRST, LAST = 2, 81
EDGES = [
    0, 1, -1, 0.5, -0.5, 2.5, -2.5, 1.005, 2.675, 1e-9, 1e9, -1234.5678, 100, 170, 171, 0.1, 0.3, 3, -8, 710,
    None, None, "text", "12", "#N/A", "#DIV/0!",
]  # fmt: skip
WORDS = [
    "apple",
    "Apple",
    "banana split",
    "  two  spaces ",
    "Çà et là",
    "x",
    "a*c",
    "abc",
    "o'neil mc-gee",
    "10",
    None,
]
KINDS = ["north", "South", "EAST", "east", "west", "northwest", None]
DATES = [36585, 36584, 45351, 45350, 44985, 45322, 45657, 45658, 1462, 73050, 45382, 45443, 44196, 2950000]


def data():
    rng, count = random.Random(9), LAST - FIRST + 1

    def column(draw, start=()):
        return [*start, *(draw() for _ in range(count - len(start)))]

    def number():
        return round(rng.uniform(-100, 100), rng.choice([0, 1, 3, 6]))

    def date():
        return rng.randint(36000, 47000) + rng.choice([0, 0, round(rng.random(), 5)])

    columns = {
        "A": column(lambda: rng.choice(EDGES), EDGES),
        "B": column(lambda: rng.choice(EDGES[:22] + EDGES[23:24] + [number()] * 8)),
        "C": column(number),
        "D": column(lambda: rng.uniform(1, 5000)),
        "E": column(lambda: rng.randint(-2, 5)),
        "F": column(rng.random, [0, 1, 0.5, 1e-12, 1 - 1e-6, -0.1, 1.1, 1e-200, None, "text", "#N/A"]),
        "G": column(date, DATES),
        "H": column(lambda: rng.choice([date(), rng.choice(DATES)])),
        "I": column(lambda: rng.choice(WORDS), WORDS),
        "J": column(lambda: rng.choice([number(), number(), rng.randint(0, 5), None, "n/a"]), [3, 4.5]),
        "K": column(lambda: rng.randint(1, 30)),
        "L": column(lambda: round(rng.uniform(0.001, 0.2), 4), [0, 1e-4, -0.02, 0.75]),
        "M": sorted(column(lambda: rng.randint(-90, 90))),
        "N": column(lambda: rng.choice(KINDS)),
        "O": [{40: "#DIV/0!", 60: "#N/A"}.get(row, number()) for row in range(count)],
        "P": sorted(column(lambda: "".join(rng.choices("abcdefx", k=3)))),
        "Q": sorted(column(number), reverse=True),
        "R": column(lambda: rng.randint(0, 1)),
    }
    cells = {f"{letter}1": f"title {letter}" for letter in columns}
    for letter, values in columns.items():
        cells |= down(letter, values, FIRST)
    return cells


OTHER_SHEET = {
    **down("A", [0, 10, 25, 50, 75]),
    **down("B", ["F", "D", "C", None, "A"]),
    **down("C", [0.1, 0.2, "#N/A", 0.4, 0.5]),
    **down("E", [-1000, 300, None, 400, "note", 500, 120]),
    **down("F", [-1000, 300, 400, 500]),
    **down("G", [45000, 45100, 45400, 45900]),
    **down("H", [45351, 45352, 45353, 45351, 44986, 36586, None, 45659]),
    "J1": 1,
    "K1": 5,
    "L1": 9,
    "M1": 20,
    "J2": "a",
    "K2": 2,
    "L2": 3.5,
    "M2": 4,
    "J3": 7,
    "K3": 8,
    "L3": 9,
}
NAMES = {
    "Grades": "'Rate''s 1'!$A$1:$C$5",
    "Rate": "'Rate''s 1'!$C$2",
    "Amounts": "Sheet1!$D$2:$D$81",
    "Twice": "2*Rate",
}
TITLE = "Rate's 1"
