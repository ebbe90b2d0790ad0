"""The graph of which runs read which."""

from collections.abc import Iterable, Sequence

from anycl.sheet.addresses import Rectangle
from anycl.sheet.engine.runs import Line, Run, RunIndex


def dependency_graph(runs: Sequence[Run], reads: Iterable[Iterable[Rectangle]]) -> list[list[int]]:
    """What each node needs. The runs are the first nodes.

    The others stand for a range, or for 2, 4, 8... neighbouring runs, so that many formulas that each read
    many runs do not make a quadratic number of edges.
    """
    index = RunIndex(runs)
    needs: list[list[int]] = [[] for _ in runs]
    bundles: dict[tuple[int, int, int], int] = {}
    ranges: dict[Rectangle, int] = {}

    def added(needed: list[int]) -> int:
        needs.append(needed)
        return len(needs) - 1

    def bundle(line: Line, start: int, size: int) -> int:
        if size == 1:
            return line.numbers[start]
        if (key := (id(line), start, size)) not in bundles:
            bundles[key] = added([bundle(line, start + half, size // 2) for half in (0, size // 2)])
        return bundles[key]

    def nodes_of(area: Rectangle) -> list[int]:
        if area in ranges:
            return [ranges[area]]
        nodes = []
        for line, start, stop in index.stretches(area):
            while start < stop:
                size = 1 << (stop - start).bit_length() - 1
                size = min(size, start & -start or size)
                nodes.append(bundle(line, start, size))
                start += size
        if len(nodes) > 1:
            nodes = [ranges.setdefault(area, added(nodes))]
        return nodes

    for number, areas in enumerate(reads):
        needs[number] = [node for area in areas for node in nodes_of(area)]
    return needs


def components(needs: Sequence[Sequence[int]]) -> list[list[int]]:
    """The sets of nodes that all need one another, each after those that it needs (Tarjan's algorithm)."""
    done = len(needs) + 1
    reached, lowest = [0] * len(needs), [0] * len(needs)
    result: list[list[int]] = []
    open_nodes: list[int] = []
    count = 0
    for root in range(len(needs)):
        path = [] if reached[root] else [(root, iter(needs[root]), len(open_nodes))]
        while path:
            node, remaining, depth = path[-1]
            if not reached[node]:
                count += 1
                reached[node] = lowest[node] = count
                open_nodes.append(node)
            for needed in remaining:
                if not reached[needed]:
                    path.append((needed, iter(needs[needed]), len(open_nodes)))
                    break
                lowest[node] = min(lowest[node], lowest[needed])
            else:
                path.pop()
                if lowest[node] == reached[node]:
                    result.append(open_nodes[depth:])
                    del open_nodes[depth:]
                    for member in result[-1]:
                        lowest[member] = done
                elif path:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
    return result


def is_cycle(component: Sequence[int], needs: Sequence[Sequence[int]]) -> bool:
    return len(component) > 1 or component[0] in needs[component[0]]
