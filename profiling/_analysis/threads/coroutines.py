"""Reads from the user's source how many of each coroutine can be under way at once."""

import ast
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from stardial.profiling._analysis.threads.statements import (
    FOR_LOOPS,
    FUNCTIONS,
    Statements,
    name_of,
)
from stardial.profiling._format.events.process.frame import FrameEvent

_RUNS_TO_THE_END = {"run", "run_until_complete"}


class Coroutines:
    def __init__(self, statements: Statements) -> None:
        self._statements = statements

    def outermost(self, frames: Sequence[FrameEvent]) -> str:
        """Name the coroutine that the event loop resumed, or return "" if there is none.

        `frames` are the user's own, the innermost first.
        """
        found = (f for f in reversed(frames) if self._statements.is_in_a_coroutine(f.file, f.line))
        return next((frame.function for frame in found), "")

    def times_started(self, name: str) -> float:
        """Count the places that start a coroutine and do not wait for it. A loop is unlimited."""
        return self._starts.get(name, 0)

    @cached_property
    def _starts(self) -> dict[str, float]:
        starts: dict[str, float] = defaultdict(float)
        for file in self._statements.sources:
            for name, times in _starts_in(self._statements.tree(file)):
                starts[name] += times
        return starts


def _starts_in(tree: ast.AST) -> Iterator[tuple[str, float]]:
    """Yield each name that is used, with how many uses can come before a wait for their results."""
    pending: list[tuple[ast.AST, float]] = [(tree, 1)]
    while pending:
        node, times = pending.pop()
        called = name_of(node.func) if isinstance(node, ast.Call) else ""
        waits = isinstance(node, ast.Await) or called in _RUNS_TO_THE_END
        if isinstance(node, ast.Name | ast.Attribute):
            yield name_of(node), times
        if isinstance(node, (ast.While, *FOR_LOOPS)) or called == "map":
            times = math.inf
        elif waits or isinstance(node, FUNCTIONS):
            times = 1
        children = _not_waited_for(node) if waits else ast.iter_child_nodes(node)
        pending += [(child, times) for child in children]


def _not_waited_for(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the children of a node that waits, but only the arguments of a call among them."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Call):
            yield from (*child.args, *child.keywords)
        else:
            yield child
