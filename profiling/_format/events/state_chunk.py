"""A stretch of a worker's life, as back-to-back intervals that are each in one state."""

import json
from typing import Any, NamedTuple

from stardial.profiling._format.event_kind import EventKind, TextId
from stardial.profiling._format.json_text import json_list


class StateChunkEvent(NamedTuple):
    worker: int
    start: int
    intervals: list[int]
    """Each is made by `intervals.encode_interval`."""


def _encode(chunk: StateChunkEvent, text_id: TextId) -> tuple[Any, ...]:
    return chunk.worker, chunk.start, json_list(chunk.intervals)


KIND = EventKind(
    name="chunks",
    table="state_chunks",
    record=StateChunkEvent,
    encode=_encode,
    insert="{worker}, {start} - {origin}, {intervals}",
    select="SELECT worker_id, start_ns, intervals FROM state_chunks WHERE run = ? ORDER BY rowid",
    decode=lambda chunk: chunk._replace(intervals=json.loads(chunk.intervals)),
)
