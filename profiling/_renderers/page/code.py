"""The program's code as the page knows it: files, the user's lines, functions and stacks."""

from collections.abc import Mapping, Sequence

import numpy as np

from stardial.profiling._base.text import printable
from stardial.profiling._format.activity import USER_CODE
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events.process.frame import FrameEvent
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.process import SourceLine, source_line
from stardial.profiling._renderers.page.columns import Table
from stardial.profiling._renderers.sections.labels import line_label

_TAB_WIDTH = 4


class Code:
    """Numbers the program's files, lines, functions and stacks for the page.

    The stacks form a tree: a stack is its `parent` with one more `frame` inside it.
    """

    def __init__(self, stacks: Table, shows_source: bool) -> None:
        self._stacks = stacks
        self._shows_source = shows_source
        self._lines: dict[tuple[int, SourceLine], int] = {}
        self._texts: dict[tuple[int, SourceLine], str] = {}
        self._frames: dict[tuple[str, str, int, int], int] = {}
        self._files: dict[tuple[int, str], str] = {}

    def add_files(self, files: Mapping[str, str], side: int) -> None:
        if self._shows_source:
            self._files |= {(side, path): text for path, text in files.items()}

    def add_stacks(self, stacks: Sequence[tuple[FrameEvent, ...]], side: int) -> Ints:
        """Return the page's number for each stack, or `NEVER` for an empty one."""
        frames = dict.fromkeys(frame for stack in stacks for frame in stack)
        numbers = {frame: self._frame(frame, side) for frame in frames}
        nodes: dict[tuple[int, int], int] = {}
        found = []
        for stack in stacks:
            node = NEVER
            for frame in reversed(stack):
                node = nodes.setdefault((node, numbers[frame]), self._stacks.size + len(nodes))
            found.append(node)
        parents, innermost = np.array(list(nodes), np.int64).reshape(-1, 2).T
        self._stacks.add(parent=parents, frame=innermost)
        return np.array(found, np.int64)

    def line(self, line: SourceLine, side: int) -> int:
        """Return a line's number. A lambda or a comprehension belongs to the line that it is in."""
        place = line._replace(function="" if line.line else line.function, text=None)
        if line.text and self._shows_source:
            self._texts[side, place] = line.text
        return self._lines.setdefault((side, place), len(self._lines))

    def _frame(self, frame: FrameEvent, side: int) -> int:
        line = self.line(source_line(frame), side) if frame.owner == USER_CODE else NEVER
        key = frame.function, frame.file, frame.line, line
        return self._frames.setdefault(key, len(self._frames))

    def layout(self) -> dict[str, object]:
        return {
            "lines": [
                {
                    "side": side,
                    "place": printable(line_label(line.file, line.line, line.function)),
                    "file": printable(line.file or ""),
                    "number": line.line or 0,
                    "text": _shown(self._texts.get((side, line), "")),
                }
                for side, line in self._lines
            ],
            "frames": [
                {"function": printable(name), "file": printable(file), "number": at, "line": line}
                for name, file, at, line in self._frames
            ],
            "files": [
                {
                    "side": side,
                    "path": printable(path),
                    "lines": [*map(_shown, text.removesuffix("\n").split("\n"))],
                }
                for (side, path), text in self._files.items()
            ],
        }


def _shown(source: str) -> str:
    return printable(source.expandtabs(_TAB_WIDTH))
