"""The events that a profile stores: one file for each kind.

A file holds the kind's record and its `KIND`, which says how the record is written and how it is
read back. Callers build a record and hand it to the writer:

    trace_writer.add(WaitEvent(task=7, awaited=None, start=start, end=end))

Tasks are too frequent for that, and have a call of their own: see task.py.

A record's times are nanoseconds on the run's clock. What is read back counts from the run's start.
A node is a memory node: 0 is the host, and n + 1 is GPU n.

To add a kind, write its file, name it in `KINDS`, and create its table in the next schema file.
This package may import the rest of `_format`, and `_base`.
"""

from typing import Any, TypeAlias

from stardial.profiling._format.events import (
    chain,
    counter,
    energy_sample,
    key,
    launch,
    link_sample,
    peer,
    probe,
    replayed,
    source,
    source_line,
    state_chunk,
    step,
    task,
    task_chunk,
    text,
    transfer,
    wait,
    worker,
)
from stardial.profiling._format.events.process import (
    chunk,
    frame,
    gpu,
    gpu_memory,
    name,
    pool_caller,
    pool_chunk,
    sampled_process,
    sampling,
    source_file,
    stack,
    status,
    thread_name,
    unrecorded_pool,
)

Event: TypeAlias = tuple[Any, ...]
"""The record of any kind in `KINDS`."""

# A batch takes the kinds in this order, while other threads go on adding events. So texts come
# after every kind that refers to them, and a row is never stored before its text.
KINDS = (
    task_chunk.KIND,
    task.KIND,
    step.KIND,
    wait.KIND,
    transfer.KIND,
    probe.KIND,
    link_sample.KIND,
    energy_sample.KIND,
    counter.KIND,
    chain.KIND,
    replayed.KIND,
    launch.KIND,
    source_line.KIND,
    key.KIND,
    peer.KIND,
    source.KIND,
    state_chunk.KIND,
    worker.KIND,
    text.KIND,
    chunk.KIND,
    frame.KIND,
    gpu.KIND,
    gpu_memory.KIND,
    name.KIND,
    stack.KIND,
    status.KIND,
    source_file.KIND,
    sampling.KIND,
    sampled_process.KIND,
    thread_name.KIND,
    pool_chunk.KIND,
    pool_caller.KIND,
    unrecorded_pool.KIND,
)
KIND_OF_RECORD = {kind.record: kind for kind in KINDS if kind.record is not None}
