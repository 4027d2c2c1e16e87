"""Groups the consecutive tasks that use one piece of data with `COMMUTE`, or with one `REDUX`.

A group stays open until its elements are used in another way, or the program waits for all tasks.
To the graph its members look like readers, which do not wait for each other:

    COMMUTE   a step that writes the data, then the members, then another such step
    REDUX     the members read a token in place of the data; then a fold writes both

A `COMMUTE` member that has nothing else to wait for joins the end of a queue, by an edge from the
member that joined before it. A member of several groups joins all their queues at once, so the
edges cannot form a cycle.

All of this is idempotent, and runs under the graph's lock.
"""

from __future__ import annotations

from collections.abc import Callable

from stardial._core.folds import Folds
from stardial._memory.access import RW, AccessMode
from stardial._memory.private import Partials
from stardial._tasks.nodes import (
    RELEASED,
    Group,
    InternalTask,
    Job,
    Special,
    TrackedData,
    add_edge,
    nothing,
)


class Groups:
    def __init__(self, folds: Folds, enter: Callable[[Job | InternalTask], None]) -> None:
        """Start with no open group. `enter` adds a node to the graph without closing any."""
        self.open: dict[Group, None] = {}
        self._folds = folds
        self._enter = enter
        self._closing: Group | None = None
        """A group that Ctrl-C has kept from closing completely."""

    def admit(self, job: Job, special: Special) -> None:
        """Close the groups that a new job ends, and make it a member of those that it continues."""
        accesses = job.accesses
        for data, mode in accesses.items():
            if not mode.private:
                self.close_around(data, mode)
        reductions = [each for each in special.privates if each.mode.ufunc is not None]
        targets = [each.data for each in reductions]
        for private, target in zip(reductions, targets, strict=True):
            assert isinstance(target, TrackedData)
            self.close_around(target, private.mode)

        special.turns = [
            self._group(data, mode) for data, mode in accesses.items() if mode.commutes
        ]
        for data in [data for data, mode in accesses.items() if mode.private]:
            del accesses[data]
        for private, target in zip(reductions, targets, strict=True):
            assert isinstance(target, TrackedData)
            if _has_elements(target):
                group = self._group(target, private.mode)
                assert group.token is not None
                accesses[group.token], private.partials = private.mode, group.partials
                group.rank = max(group.rank, job.rank)

    def close_around(self, data: TrackedData, mode: AccessMode) -> None:
        """Close the groups that must end before the data can be used in this mode."""
        if self._closing is not None:
            self._close(self._closing)
        for group in _groups_around(data) if self.open else ():
            # Reductions with one ufunc may overlap, since their folds can come in any order.
            may_join = mode.ufunc is not None or group.data.extent() == data.extent()
            if group in self.open and (group.mode is not mode or not may_join):
                self._close(group)

    def close_all(self) -> None:
        if self._closing is not None:
            self._close(self._closing)
        for group in list(self.open):
            self._close(group)

    def _group(self, data: TrackedData, mode: AccessMode) -> Group:
        """Return the open group for this use of the data, after opening one if necessary."""
        for group in _groups_around(data):
            if group.mode is mode and (mode.commutes or group.data.selection == data.selection):
                break
        else:
            if mode.commutes:
                group = Group(data, mode)
                group.to_enter.append(_barrier(data))
            else:
                group = new_reduction(data, mode)
        if group not in self.open:
            if data.slicing is None:
                data.group = group
            else:
                data.slicing.groups.update(
                    data.extent(), lambda groups: groups if group in groups else (*groups, group)
                )
            self._enter_all(group)
            self.open[group] = None
        return group

    def _close(self, group: Group) -> None:
        data = group.data
        if self._closing is not group:
            closers: list[Job | InternalTask]
            closers = [_barrier(data)] if group.mode.commutes else self._folds.make(group)
            self._closing, group.to_enter = group, closers
        self._enter_all(group)
        if data.slicing is None:
            data.group = None
        else:
            data.slicing.groups.update(
                data.extent(), lambda groups: tuple([each for each in groups if each is not group])
            )
        del self.open[group]
        self._closing = None

    def _enter_all(self, group: Group) -> None:
        while group.to_enter:
            self._enter(group.to_enter[0])
            del group.to_enter[0]


def new_reduction(data: TrackedData, mode: AccessMode) -> Group:
    group = Group(data, mode)
    group.token = TrackedData(data.interface, data.name, 0)
    group.partials = Partials(mode.ufunc, data.name, TrackedData)
    return group


def take_turns(job: Job, special: Special) -> None:
    """Put an unblocked job at the end of the queue of each of its `COMMUTE` groups."""
    for group in special.turns:
        last = group.last
        if last is not None and last is not job and last.state != RELEASED:
            add_edge(last, job)
            job.also_follows(last.number)
        group.last = job
    special.turns = []


def _groups_around(data: TrackedData) -> list[Group]:
    if data.slicing is None:
        return [] if data.group is None else [data.group]
    found: dict[Group, None] = {}
    for groups in data.slicing.groups.values(data.extent()):
        found.update(dict.fromkeys(groups))
    return list(found)


def _has_elements(data: TrackedData) -> bool:
    return data.slicing is None or data.nbytes > 0


def _barrier(data: TrackedData) -> InternalTask:
    return InternalTask("join", data.name, {data: RW}, nothing, is_slow=bool)
