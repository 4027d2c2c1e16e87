"""Decodes the native log that says what each id of a kernel name, frame or stack stands for."""

import struct
from typing import NamedTuple

_SYMBOL, _TEXT, _FRAME, _STACK = range(4)
_HEADER = struct.Struct("III")
# A text's first byte gives the width of its characters.
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class Frame(NamedTuple):
    file: str
    function: str
    line: int


class Stack(NamedTuple):
    parent: int
    """The stack on whose behalf a library's thread ran these frames, or 0."""
    frames: tuple[int, ...]
    """Their ids, innermost first."""


class Definitions(NamedTuple):
    symbols: dict[int, str]
    frames: dict[int, Frame]
    stacks: dict[int, Stack]


class Decoder:
    """Remembers the file and function names, to which frames in later logs refer."""

    def __init__(self) -> None:
        self._texts: dict[int, str] = {}

    def decode(self, log: bytes) -> Definitions:
        found, position = Definitions({}, {}, {}), 0
        while position < len(log):
            what, number, size = _HEADER.unpack_from(log, position)
            position += _HEADER.size + size
            payload = log[position - size : position]
            if what == _SYMBOL:
                found.symbols[number] = payload.decode(errors="replace")
            elif what == _TEXT:
                self._texts[number] = payload[1:].decode(_ENCODINGS[payload[0]], "surrogatepass")
            elif what == _FRAME:
                file, function, line = struct.unpack("IIi", payload)
                found.frames[number] = Frame(self._texts[file], self._texts[function], line)
            else:
                parent, *frames = memoryview(payload).cast("I")
                found.stacks[number] = Stack(parent, tuple(frames))
        return found
