"""Finds statements in the user's source: functions, loops, `with` blocks and stores."""

import ast
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import NamedTuple

FOR_LOOPS = ast.For, ast.AsyncFor, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda
_TAKES_AN_ITEM = {"get", "get_nowait", "pop", "popleft", "next"}
_KEEPS_AN_ITEM = {"append", "appendleft", "extend", "add", "insert", "setdefault", "update", "put"}


class Block(NamedTuple):
    file: str
    first: int
    last: int


class Loop(NamedTuple):
    block: Block
    is_open_ended: bool
    """It is a `while`."""
    calls: frozenset[str]
    """The names of the functions and methods that are called in it."""

    @property
    def is_over_items(self) -> bool:
        """Whether the loop is a `for` or takes items from a container. Others may only poll."""
        return not self.is_open_ended or not self.calls.isdisjoint(_TAKES_AN_ITEM)


class Statements:
    """Looks up the statements around a line, and parses each of the user's files only once.

    A file whose source is missing, or is not valid for this Python, has no statements.
    """

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.sources = sources
        self._trees: dict[str, ast.AST] = {}
        # A profile has many stacks for each line.
        self._in_function = functools.cache(self._find_in_function)
        self.loops_around = functools.cache(self._loops_around)
        self.locks_held_at = functools.cache(self._locks_held_at)

    def _loops_around(self, file: str, line: int) -> list[Loop]:
        """Return the loops around a line within its own function, the outermost first."""
        return [
            Loop(_block(file, node), isinstance(node, ast.While), _calls(node))
            for node in self._in_function(file, line)
            if isinstance(node, (ast.While, *FOR_LOOPS))
        ]

    def _locks_held_at(self, file: str, line: int) -> set[str]:
        """Name what a `with` around the line, or an `acquire` before it, has taken."""
        path = self._in_function(file, line)
        blocks = (n for n in path if isinstance(n, ast.With) and line >= n.body[0].lineno)
        latest = {name: method for at, name, method in _lock_calls(path[0]) if at < line}
        acquired = {name for name, method in latest.items() if method == "acquire"}
        return acquired | {name for block in blocks for name in _entered(block)}

    def locks_taken_at(self, file: str, line: int) -> set[str]:
        """Name what a `with` or an `acquire` on the line takes."""
        path = self._in_function(file, line)
        blocks = (n for n in path if isinstance(n, ast.With) and line == n.lineno)
        acquired = {name for at, name, _ in _lock_calls(path[0]) if at == line}
        return acquired | {name for block in blocks for name in _entered(block)}

    def stores_near(self, file: str, line: int) -> list[int]:
        """Return the lines of the same function that add an item to a container."""
        return sorted(
            {
                node.lineno
                for node in _own_nodes(self._in_function(file, line)[0])
                if (isinstance(node, ast.Call) and name_of(node.func) in _KEEPS_AN_ITEM)
                or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
            }
        )

    def definition(self, name: str) -> Block | None:
        """Return the only function with this name, not counting a CUDA body that shares it."""
        found = [
            _block(file, node)
            for file, source in self.sources.items()
            if name in source
            for node in ast.walk(self.tree(file))
            if isinstance(node, ast.FunctionDef) and node.name == name
            if not any(ast.unparse(d).startswith(f"{name}.cuda") for d in node.decorator_list)
        ]
        return found[0] if len(found) == 1 else None

    def is_in_a_coroutine(self, file: str, line: int) -> bool:
        return isinstance(self._in_function(file, line)[0], ast.AsyncFunctionDef)

    def text(self, file: str, line: int) -> str:
        return self.sources[file].split("\n")[line - 1].strip()

    def _find_in_function(self, file: str, line: int) -> list[ast.AST]:
        """Return the line's function or module, and then the nodes in it that cover the line."""
        path = [self.tree(file)]
        while inner := next((n for n in _children(path[-1]) if _covers(n, line)), None):
            path = [inner] if isinstance(inner, FUNCTIONS) else [*path, inner]
        return path

    def tree(self, file: str) -> ast.AST:
        if file not in self._trees:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._trees[file] = ast.parse(self.sources.get(file, ""))
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self._trees[file] = ast.Module([], [])
        return self._trees[file]


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """Look through the nodes that have no position, such as a `case`."""
    for child in ast.iter_child_nodes(node):
        yield from [child] if hasattr(child, "lineno") else _children(child)


def _own_nodes(function: ast.AST) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(function))
    while pending:
        if not isinstance(node := pending.pop(), FUNCTIONS):
            pending += ast.iter_child_nodes(node)
            yield node


def _block(file: str, node: ast.stmt | ast.expr) -> Block:
    return Block(file, node.lineno, node.end_lineno or node.lineno)


def _covers(node: ast.AST, line: int) -> bool:
    is_leaf = isinstance(node, ast.Name | ast.Constant)  # as the `x` of `x = [... for ...]`
    return not is_leaf and getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0)


def _entered(node: ast.With) -> list[str]:
    return [_lock_name(item.context_expr) for item in node.items]


def _lock_calls(function: ast.AST) -> list[tuple[int, str, str]]:
    """Return the line, the lock and the method of each `acquire` and `release`, in order."""
    return sorted(
        (node.lineno, _lock_name(node.value), node.attr)
        for node in _own_nodes(function)
        if isinstance(node, ast.Attribute) and node.attr in ("acquire", "release")
    )


def _lock_name(node: ast.expr) -> str:
    """Name `self.lock` and `account.lock` alike, since they may be one object."""
    return node.attr if isinstance(node, ast.Attribute) else ast.unparse(node)


def name_of(node: ast.AST) -> str:
    """Return the last part of a dotted name, or "" for any other expression."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _calls(node: ast.AST) -> frozenset[str]:
    return frozenset(name_of(each.func) for each in ast.walk(node) if isinstance(each, ast.Call))
