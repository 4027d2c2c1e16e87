"""Writes the JSON that a trace stores for every task.

native/json_text.c does the same several times as fast, and is used if it has been compiled.
"""

from collections.abc import Iterable
from typing import Any, Final

CHUNK: Final = 4096
"""The most tasks in one chunk."""


def json_list_in_python(values: Iterable[object], /) -> str:
    """Return a JSON list without spaces. Each value is a finite number, or a string of JSON."""
    return f"[{','.join(map(str, values))}]"


def json_set_in_python(ids: list[int], /) -> str:
    """Return a JSON list of some ids, in order and without repeats."""
    return json_list_in_python(sorted(set(ids)))


class TaskChunksInPython:
    """Collects the chunks of events/task_chunk.py. Any thread may add, while one takes."""

    def __init__(self) -> None:
        self._added: list[tuple[int, str]] = []

    def __len__(self) -> int:
        return len(self._added)

    def add(self, follows: int | str, optional: tuple[float, ...], /, *numbers: Any) -> bool:
        """Add a task's record, or return False if one of `numbers` is not a 64-bit integer.

        They are its id, its name's id, its worker, and the instants that `TaskEvents.add` calls
        `submit`, `ready`, `pushed`, `pop`, `start`, `end` and `released`.
        """
        if set(map(type, numbers)) != {int} or min(numbers) < -(2**63) or max(numbers) >= 2**63:
            return False
        id, name, worker, submit, ready, pushed, pop, start, end, released = numbers
        record = (
            id, name, worker, submit, ready - submit, pushed - ready, start - ready,
            start - max(pop, pushed), end - start, released - end, follows, *optional,
        )  # fmt: skip
        self._added.append((name, json_list_in_python(record)))
        return True

    def take(self) -> list[str]:
        """Remove all the records, and return the `names` and the `records` of each chunk."""
        taken = self._added[:]
        del self._added[: len(taken)]
        values: list[str] = []
        for first in range(0, len(taken), CHUNK):
            names, records = zip(*taken[first : first + CHUNK], strict=True)
            values += json_list_in_python(dict.fromkeys(names)), json_list_in_python(records)
        return values


json_list, json_set = json_list_in_python, json_set_in_python
TaskChunks: Any = TaskChunksInPython
try:
    from stardial.profiling._format import _native
except ImportError:  # Stardial was installed without a C compiler.
    pass
else:
    json_list, json_set, TaskChunks = _native.json_list, _native.json_set, _native.TaskChunks
