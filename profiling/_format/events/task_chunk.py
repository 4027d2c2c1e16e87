"""Many tasks that succeeded without a callback, as one JSON list with a record for each.

Inserting a row into SQLite takes about as long as running an empty task. Writing the same numbers
as text takes a small part of that, and SQL can still read them: the view `chunked_task_rows` in
schema/7.sql does. `TaskChunks` in json_text.py writes the records.
"""

from typing import Final, NamedTuple

from stardial.profiling._format.codes import ON_CPU
from stardial.profiling._format.event_kind import EventKind

FIELDS: Final = (
    "id", "name", "worker", "submit", "submit_to_ready", "ready_to_pushed", "ready_to_start",
    "pop_to_start", "start_to_end", "end_to_released", "follows",
)  # fmt: skip
"""What every record begins with. `submit` is on the run's clock, and the later ones are distances.

`follows` is the id of the one task or step that the task depends on, or a list of any number.
"""
OPTIONAL_FIELDS: Final = {
    "runs_on": ON_CPU,
    "priority": 0,
    "popped_to_start": 0,
    "acquired_to_start": 0,
    "end_to_release": 0,
    "preempted": -1,
    "cpu": -1,
    "flops": 0,
}
"""A record ends with these, unless they all have these values. -1 means "not measured"."""


class TaskChunkEvent(NamedTuple):
    origin: int
    """The run's clock at its start. The writer fills it in."""
    names: str
    """A JSON list of the ids of the texts that the records refer to, for trimming."""
    records: str


KIND: Final = EventKind(
    name="task_chunks",
    table="task_chunks",
    record=TaskChunkEvent,
    fields=("names", "records"),
    insert="{origin}, {names}, {records}",
    select="SELECT origin_ns, names, records FROM task_chunks WHERE run = ? ORDER BY rowid",
)
