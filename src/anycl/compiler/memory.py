"""Places a plan's intermediates at offsets in a few arenas, so that those never live together share room."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass

ALIGNMENT = 256

Lifetime = tuple[int, int]  # the first and last step that use a memory


@dataclass(frozen=True)
class Placement:
    arena_bytes: list[int]
    places: list[tuple[int, int]]  # each memory's arena and byte offset
    room: list[int]  # how large each may grow


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def overlaps(lifetimes: Sequence[Lifetime]) -> list[list[int]]:
    """For each memory, the others that live at the same time."""
    neighbours: list[list[int]] = [[] for _ in lifetimes]
    live: list[int] = []
    for number in sorted(range(len(lifetimes)), key=lifetimes.__getitem__):
        live = [other for other in live if lifetimes[other][1] >= lifetimes[number][0]]
        for other in live:
            neighbours[other].append(number)
        neighbours[number] += live
        live.append(number)
    return neighbours


def place(sizes: Sequence[int], neighbours: Sequence[Sequence[int]], limit: int) -> Placement:
    """Largest first, each in the lowest gap that it fits. No arena exceeds `limit` unless one memory does."""
    room = [_aligned(size) for size in sizes]
    places: dict[int, tuple[int, int]] = {}
    arena_bytes: list[int] = []
    for number in sorted(range(len(room)), key=lambda number: -room[number]):
        taken: dict[int, list[tuple[int, int]]] = {}
        for other in neighbours[number]:
            if other in places:
                arena, start = places[other]
                insort(taken.setdefault(arena, []), (start, start + room[other]))
        for arena in range(len(arena_bytes) + 1):
            offset = 0
            for start, end in taken.get(arena, ()):
                if start - offset >= room[number]:
                    break
                offset = max(offset, end)
            if offset == 0 or offset + room[number] <= limit:
                break
        if arena == len(arena_bytes):
            arena_bytes.append(0)
        places[number] = arena, offset
        arena_bytes[arena] = max(arena_bytes[arena], offset + sizes[number])
    return Placement(arena_bytes, [places[number] for number in range(len(room))], list(sizes))


def most_live_bytes(sizes: Sequence[int], lifetimes: Sequence[Lifetime]) -> int:
    changes = [(first, 1, size) for size, (first, _) in zip(sizes, lifetimes, strict=True)]
    changes += [(last + 1, 0, -size) for size, (_, last) in zip(sizes, lifetimes, strict=True)]
    live = peak = 0
    for _, _, change in sorted(changes):
        live += change
        peak = max(peak, live)
    return peak
