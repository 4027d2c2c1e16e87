"""The task graphs of several runs as one graph."""

from collections.abc import Iterator, Sequence

import numpy as np

from stardial.profiling._loading.run import Ints, Run


class JointGraph:
    """The nodes of each run's `Graph`, one run after another, and the edges between the runs.

    As in `Graph`, node n waits for `sources[first[n] : first[n + 1]]`.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.starts: Ints = np.cumsum([0, *(len(run.graph.ids) for run in runs)])
        """The first node of each run, followed by the number of nodes."""
        empty = np.zeros(0, np.int64)
        placed = list(zip(runs, self.starts.tolist(), strict=False))
        task_ids = np.concatenate([empty, *(run.tasks["id"] + run.first_id for run in runs)])
        task_nodes = np.concatenate([empty, *(run.graph.node_of_task + at for run, at in placed)])
        sources, targets = [empty], [empty]
        for run, first in placed:
            sources.append(run.graph.sources + first)
            targets.append(run.graph.targets + first)
            # The edges from tasks of other runs.
            sources.append(task_nodes[task_ids.searchsorted(run.remote["depends_on"])])
            targets.append(run.graph.ids.searchsorted(run.remote["id"]) + first)
        order = np.argsort(np.concatenate(targets), kind="stable")
        self.sources, self.targets = np.concatenate(sources)[order], np.concatenate(targets)[order]
        self.first = np.searchsorted(self.targets, np.arange(self.starts[-1] + 1))

    def dependents(self) -> Iterator[tuple[int, list[int]]]:
        """Yield each node that waits for others, in topological order, with those others.

        A task may wait for a task of a later run, so the nodes' numbers are not such an order, as
        they are within one run. The nodes that one waits for are listed latest visited first.
        """
        order = np.argsort(self.sources, kind="stable")
        successors = self.targets[order].data
        first = np.searchsorted(self.sources[order], np.arange(self.starts[-1] + 1)).data
        unvisited_sources = np.diff(self.first).data
        visited_sources: dict[int, list[int]] = {}
        ready = np.flatnonzero(np.diff(self.first) == 0).tolist()
        while ready:
            node = ready.pop()
            for successor in successors[first[node] : first[node + 1]]:
                unvisited_sources[successor] -= 1
                if unvisited_sources[successor]:
                    visited_sources.setdefault(successor, []).append(node)
                else:
                    ready.append(successor)
                    yield successor, [node, *visited_sources.pop(successor, ())[::-1]]
        # Edges between runs are matched by time, so a wrong clock can leave nodes in a cycle.
        for node, sources in visited_sources.items():
            yield node, sources[::-1]
