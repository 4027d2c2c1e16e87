"""How findings name and quote a source line, and the wording that several rules share."""

import os

from stardial.profiling._loading.process import SourceLine

LONGER = 1.5
"""A task is called long from this many times the median."""
MORE_TASKS = "Divide the work into more tasks, so that the last are shorter."

_MAX_SHOWN = 100  # characters of a source line


def place(line: SourceLine | None) -> str:
    """Name a line as the subject of a sentence."""
    if line is None:
        return "the program"
    return f"{os.path.basename(line.file)}:{line.line}" if line.file else f"'{line.function}'"


def quote(line: SourceLine | None) -> str:
    """Return the end of a sentence about a line: its text, if the profile has that."""
    if line is None or not line.text:
        return "."
    ellipsis = "..." if len(line.text) > _MAX_SHOWN else ""
    return f": `{line.text[:_MAX_SHOWN]}{ellipsis}`."


def mostly_at(line: SourceLine | None) -> str:
    """Return the end of a sentence that says where something happened, if that is known."""
    return f", mostly at {place(line)}{quote(line)}" if line else "."
