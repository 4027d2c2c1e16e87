"""Format 7 stores most tasks in chunks, which must read exactly as rows do."""

import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from profiles import machine
from support import ROOT, alter, query

import stardial as sd
from stardial import profiling
from stardial.profiling._format import database, json_text
from stardial.profiling._format.buffer import EventBuffer
from stardial.profiling._format.timing import TaskTiming
from stardial.profiling._loading.tables.run_tables import RunTables
from stardial.profiling._loading.tables.task_reader import read_tasks
from stardial.profiling._recording.sinks import Batch, Header, RunWriter

SAMPLE = ROOT / "tests" / "fixtures" / "profile-7.stardial"
ORIGIN = 10**18


def test_the_sample_has_three_tasks_in_a_chunk_and_a_failed_one_in_a_row():
    assert query(SAMPLE, "PRAGMA user_version") == [(7,)]
    assert query(SAMPLE, "SELECT id FROM task_rows") == [(4,)]
    expected = [("fill", 0, False), ("fill", 0, False), ("dot", 2, False), ("fail", 0, True)]
    assert query(SAMPLE, "SELECT name, priority, failed FROM tasks ORDER BY id") == expected
    tasks = profiling.load(SAMPLE).tasks
    assert [(task.name, task.priority, task.failed) for task in tasks] == expected
    assert [sorted(task.dependencies) for task in tasks] == [[], [], [1, 2], [3]]
    assert tasks[2].flops == 8


def test_the_views_show_the_old_tasks_and_the_new_after_an_upgrade(tmp_path):
    path = shutil.copy(SAMPLE.with_name("profile-6.stardial"), tmp_path)
    tasks, edges = query(path, "SELECT * FROM tasks"), query(path, "SELECT * FROM dependencies")
    with sd.Runtime(ncpu=1, ncuda=0, trace=path) as rt:
        rt.submit(abs, rt.submit(int))
    assert query(path, "SELECT * FROM tasks WHERE run = 1") == tasks
    assert query(path, "SELECT name FROM tasks WHERE run = 2 ORDER BY id") == [("int",), ("abs",)]
    assert query(path, "SELECT * FROM dependencies") == [*edges, (2, 2, 1)]


@st.composite
def ended_tasks(draw):
    """The arguments of `TaskEvents.add`, most of which have their usual values."""

    def rarely(usual, values):
        return draw(st.sampled_from([usual, usual, usual, *values]))

    submit, ready, popped = np.cumsum([ORIGIN, *draw(st.tuples(*[st.integers(0, 10**12)] * 2))])
    submit, ready, popped = int(submit), int(ready), int(popped)
    acquired = popped + rarely(0, [7])
    start = acquired + rarely(0, [11])
    end = start + draw(st.integers(0, 10**9))
    return {
        "name": draw(st.sampled_from(["a", "b", '"]'])),
        "runs_on": rarely(1, [2, 3]),
        "follows": draw(st.sampled_from([None, 1, "[1, 2]", "[2]"])),
        "submit": submit,
        "ready": ready,
        "pushed": ready + draw(st.integers(0, 300)),
        "released": rarely(end + 99, [None]),
        "priority": rarely(0, [-(2**63), 2**63 - 1]),
        "timing": TaskTiming(
            draw(st.integers(0, 3)), popped - draw(st.integers(0, 10**6)), popped, acquired, start,
            end, end + rarely(0, [13]), rarely(-1, [0, 5]), rarely(0.0, [0.5, 2e9, 2.0**62, 1e300]),
            rarely(-1, [0, 17]),
        ),
    }  # fmt: skip


def stored(path, tasks, in_chunks):
    """Write the tasks, and return all that SQL and the loader see of them."""
    buffer = EventBuffer()
    if not in_chunks:
        buffer.tasks._add_to_chunk = lambda *values: False
    for number, task in enumerate(tasks, 3):
        buffer.tasks.add(id=number, **task)
    path.unlink(missing_ok=True)
    connection = database.open_for_writing(path)
    header = Header(ORIGIN, None, 0, json.dumps(machine(1)), "{}")
    RunWriter().write(connection, header, Batch(buffer.take(), ORIGIN, 0, True))
    views = [
        connection.execute(f"SELECT * FROM {view} ORDER BY 2, 3").fetchall()
        for view in ("tasks", "dependencies")
    ]
    arrays = [(rows.dtype, rows.tolist()) for rows in read_tasks(RunTables(connection, 1))]
    database.close(connection)
    return repr(views), arrays  # The text tells an integer from a float.


@settings(max_examples=30)
@given(tasks=st.lists(ended_tasks(), min_size=1, max_size=20))
def test_a_chunk_reads_as_rows_do(tmp_path_factory, tasks):
    path = tmp_path_factory.getbasetemp() / "chunks.stardial"
    assert stored(path, tasks, in_chunks=True) == stored(path, tasks, in_chunks=False)


@pytest.mark.parametrize(
    "records",
    ["[", "[]", "7", "[7]", "[[1, 2]]", '[[1,1,0,0,0,0,0,0,0,0,"x"]]',
     "[[1,99,0,0,0,0,0,0,0,0,[]]]", f"[[1,1,{2**32},0,0,0,0,0,0,0,[]]]",
     f"[[{2**64},1,0,0,0,0,0,0,0,0,[]]]"],
)  # fmt: skip
def test_a_damaged_chunk_is_reported(tmp_path, records):
    path = shutil.copy(SAMPLE, tmp_path)
    alter(path, f"UPDATE task_chunks SET origin_ns = 0, records = '{records}'")
    with pytest.raises(profiling.ProfileError, match=r"is damaged .*task_chunks"):
        profiling.load(path)


EDGES = [sign * (10**n + d) for n in range(21) for d in (-1, 0) for sign in (1, -1)]


@pytest.mark.parametrize("values", [[], [0], [*EDGES, 2**63 - 1, -(2**63), 2**63, 0.5, "[1]"] * 9])
def test_a_list_is_the_same_in_c_and_in_python(values):
    assert json_text.json_list(values) == json_text.json_list_in_python(values)
    assert len(json.loads(json_text.json_list(values))) == len(values)


@given(st.lists(st.integers(0, 9) | st.integers(-(2**63), 2**63 - 1)))
def test_a_set_is_the_same_in_c_and_in_python(ids):
    assert json_text.json_set(ids) == json_text.json_set_in_python(ids)
    assert json.loads(json_text.json_set(ids)) == sorted(set(ids))


def test_chunks_are_the_same_in_c_and_in_python():
    random = np.random.default_rng(0)
    numbers = random.integers(-1, 10 ** random.integers(0, 18, (json_text.CHUNK + 5, 10))).tolist()
    taken = []
    for chunks in (json_text.TaskChunks(), json_text.TaskChunksInPython()):
        for wrong in (None, 2**63, math.inf):
            assert not chunks.add(1, (), *numbers[0][:9], wrong)
        for n, row in enumerate(numbers):
            assert chunks.add([n, "[]", "[1,2]"][n % 3], (1, 0.5) if n % 5 else (), *row)
        assert len(chunks) == len(numbers)
        taken.append(chunks.take())
        assert (len(chunks), chunks.take()) == (0, [])
    assert taken[0] == taken[1]
    assert [len(json.loads(records)) for records in taken[0][1::2]] == [json_text.CHUNK, 5]
