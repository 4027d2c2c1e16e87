"""How findings name and quote a source line, and the wording that several rules share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from stardial.profiling._loading.process import SourceLine

LONGER = 1.5
"""A task is called long from this many times the median."""
MORE_TASKS = "Divide the work into more tasks, so that the last are shorter."

_MAX_SHOWN = 100  # characters of a source line
_may_quote = ContextVar("may_quote", default=True)


@contextmanager
def quoting(allowed: bool) -> Iterator[None]:
    """Decide whether the findings that are worded in this block quote the source."""
    token = _may_quote.set(allowed)
    try:
        yield
    finally:
        _may_quote.reset(token)


def place(line: SourceLine | None) -> str:
    """Name a line as the subject of a sentence."""
    if line is None:
        return "the program"
    return f"{os.path.basename(line.file)}:{line.line}" if line.file else f"'{line.function}'"


def quote(line: SourceLine | None) -> str:
    """Return the end of a sentence about a line: its text, if the profile has that.

    Rules put source into a message only through this function, so that `quoting` can leave it out.
    """
    if line is None or not line.text or not _may_quote.get():
        return "."
    ellipsis = "..." if len(line.text) > _MAX_SHOWN else ""
    return f": `{line.text[:_MAX_SHOWN]}{ellipsis}`."


def mostly_at(line: SourceLine | None) -> str:
    """Return the end of a sentence that says where something happened, if that is known."""
    return f", mostly at {place(line)}{quote(line)}" if line else "."
