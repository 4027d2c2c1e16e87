"""The number of tasks that one task's row stands for, if a replay's native loop has run them.

The loop runs millions of tasks a second, so it keeps only totals. At each flush, a worker gets one
row for each codelet, which lasts as long as that codelet's tasks took since the previous flush.
Each job that launches a CUDA graph has such rows too.
"""

from typing import NamedTuple

from stardial.profiling._format.event_kind import ID_COLUMN, Column, EventKind


class ReplayedEvent(NamedTuple):
    task: int
    executed: int
    """The tasks that ended. It is 0 if the row holds only a part of one."""


KIND = EventKind(
    name="replayed",
    table="replayed",
    record=ReplayedEvent,
    insert="{task}, {executed}",
    columns={"id": ID_COLUMN, "count": Column("i8", "count", high=2**48)},
)
