"""Holds one run's events in memory until they are written."""

from typing import Any

from stardial.profiling._base.locks import new_lock
from stardial.profiling._format.events import KIND_OF_RECORD, KINDS, Event, task, task_chunk, text

MAX_TEXTS = 2048
"""How many texts are remembered. One that has been forgotten is stored again under a new id.

So no future row refers to an older text, and that can be deleted together with the old rows.
"""


class EventBuffer:
    """A flat list of values for each kind of event. Any thread may add to it.

    An event is added by one call of `list.extend`, so neither another thread nor Ctrl-C can leave
    half of a row in a list.
    """

    def __init__(self) -> None:
        self._values: dict[str, list[Any]] = {kind.name: [] for kind in KINDS}
        self._text_ids: dict[str, int] = {}
        self._text_count = 0
        self._text_lock = new_lock()
        self.tasks = task.TaskEvents(self._values, self._text_ids, self.text_id)

    def add(self, event: Event) -> None:
        kind = KIND_OF_RECORD[type(event)]
        self._values[kind.name].extend(kind.encode(event, self.text_id))

    def text_id(self, content: str) -> int:
        """Return the id under which a name or a message is stored, storing it if it is new."""
        known = self._text_ids.get(content)
        if known is None:
            with self._text_lock:
                if len(self._text_ids) >= MAX_TEXTS:
                    self._text_ids.clear()
                known = self._text_count = self._text_count + 1
                self.add(text.TextEvent(known, content))
                self._text_ids[content] = known
        return known

    def take(self) -> dict[str, list[Any]]:
        """Remove and return the buffered values, by the name of their kind."""
        self._values[task_chunk.KIND.name] += self.tasks.chunks.take()
        taken = {}
        for name, buffered in self._values.items():
            if values := buffered[:]:
                del buffered[: len(values)]
                taken[name] = values
        return taken
