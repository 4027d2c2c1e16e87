"""Everything that the page's script is given. `web/src/data/layout.ts` declares the same shapes.

An *event* is anything with a start and a length. The events of one kind are stored in one table,
whose `label` column names and colours them. A *row* is a range of a table whose events are in order
and do not overlap. A *lane* of the timeline draws one or more rows on top of each other, and
belongs to a *group*. When two profiles are compared, each is a *side*.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from stardial.profiling._analysis.arrays import split_by
from stardial.profiling._base.text import printable
from stardial.profiling._loading.arrays import Ints
from stardial.profiling._loading.run import Run
from stardial.profiling._renderers import overlaps
from stardial.profiling._renderers.page.code import Code
from stardial.profiling._renderers.page.columns import Column, Table
from stardial.profiling._renderers.page.labels import Kind, Label, Labels

# The groups of lanes, from the top of the timeline down.
REGIONS, WORKERS, GPUS, CALLS, POOLS, THREADS, MEASUREMENTS = range(7)


class Group(NamedTuple):
    rank: int
    title: str


class Field(NamedTuple):
    """A line in an event's details. It is left out if the event's value is missing."""

    label: str
    unit: Literal["time", "bytes", "count", "share", "joules", "yes", "shape", "text"]
    columns: Sequence[str]


class Stored(NamedTuple):
    rows: list[int]
    """One row, or several if events overlapped, or none if there were no events."""
    places: Ints
    """Each event's place in its table."""


class Page:
    def __init__(self, shows_source: bool) -> None:
        self.tables: defaultdict[str, Table] = defaultdict(Table)
        self.labels = Labels()
        self.code = Code(self.tables["stack"], shows_source)
        self.task_places: dict[Run, Ints] = {}
        """For each row of a run's tasks, its place in the table of tasks, or `NEVER`."""
        self.side = -1
        self.origin = 0
        """The instant on this side's clock that the page calls 0."""
        self._sides: list[str] = []
        self._rows: list[dict[str, Any]] = []
        self._lanes: dict[tuple[Group, int], list[dict[str, Any]]] = defaultdict(list)
        self._fields: dict[Kind, dict[str, Field]] = defaultdict(dict)
        self._texts: dict[str, int] = {}

    def begin_side(self, name: str, origin: int) -> None:
        """Start on another profile, to which everything that is added from now on belongs."""
        self.side, self.origin = len(self._sides), origin
        self._sides.append(name)

    def numbers(self, kind: Kind, labels: Iterable[Label]) -> Ints:
        return np.array([self.labels.number(kind, label) for label in labels], np.int32)

    def text(self, text: str) -> int:
        """Return the value that stands for a text in a column whose unit is "text"."""
        return self._texts.setdefault(text, len(self._texts))

    def declare(self, kind: Kind, fields: Iterable[Field]) -> None:
        self._fields[kind] |= {field.label: field for field in fields}

    def store(
        self,
        kind: Kind,
        starts: Ints,
        ends: Ints,
        offset: int,
        label: Ints | int,
        columns: dict[str, Column] | None = None,
        **row_details: object,
    ) -> Stored:
        """Add events, in any order. `offset` converts their times to the profile's clock."""
        order = np.lexsort((-ends, starts))
        levels, places = np.zeros((2, len(order)), np.int64)
        levels[order] = overlaps.levels(starts[order], ends[order])
        times = {"start": starts + (offset - self.origin), "length": ends - starts}
        columns = {**times, "label": np.broadcast_to(label, len(order)), **(columns or {})}
        self.labels.count_time(columns["label"], columns["length"])
        table, rows = self.tables[kind], []
        for _, mine in split_by(levels, order):
            extent = {"from": table.size, "to": table.size + len(mine)}
            places[mine] = table.add(**{name: values[mine] for name, values in columns.items()})
            rows.append(len(self._rows))
            self._rows.append({"kind": kind, "side": self.side, **extent, **row_details})
        return Stored(rows, places)

    def add_lanes(
        self, group: Group, name: str, rows: list[int], beside: Sequence[int] = (), gap: str = ""
    ) -> None:
        """Add a lane for each row. The first lane also draws the rows `beside`.

        `gap` says what the time between two of the lane's events is.
        """
        lanes = [[*rows[:1], *beside], *([row] for row in rows[1:])]
        for level, its_rows in enumerate(filter(None, lanes)):
            title = printable(f"{name} ({level + 1})" if level else name)
            lane = {"name": title, "rows": its_rows, "gap": "" if level else gap}
            self._lanes[group, self.side].append(lane)

    def layout(self) -> dict[str, object]:
        prefixes = [f"{name}: " if len(self._sides) > 1 else "" for name in self._sides]
        groups = sorted(self._lanes, key=lambda key: (key[0].rank, key[1]))
        return {
            "sizes": {name: table.size for name, table in self.tables.items()},
            "rows": self._rows,
            "groups": [
                {
                    "title": printable(prefixes[side] + group.title),
                    "lanes": self._lanes[group, side],
                }
                for group, side in groups
            ],
            "labels": self.labels.layout(),
            "fields": {
                kind: [field._asdict() for field in fields.values()]
                for kind, fields in self._fields.items()
            },
            "texts": [*map(printable, self._texts)],
            **self.code.layout(),
        }
