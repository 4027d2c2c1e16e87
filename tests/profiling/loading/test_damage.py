"""The loader refuses a damaged profile, and every command works on a profile that it accepts."""

import contextlib
import io
import json
import shutil
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st
from profiles import FIXTURE, NESTED_FIXTURE, PROBED_FIXTURE, chain, write
from support import alter

from stardial import profiling
from stardial._cli import main
from stardial.profiling._format.events.key import KeyEvent
from stardial.profiling._format.events.peer import PeerEvent
from stardial.profiling._format.events.probe import ProbeEvent
from stardial.profiling._format.events.source import SourceEvent
from stardial.profiling._loading.merge import merge
from stardial.profiling._loading.run import Track

COMMANDS = [
    ["report"],
    ["report", "--json"],
    ["predict"],
    ["predict", "--ncpu", "3", "--ncuda", "2"],
    ["diff", str(FIXTURE)],
    ["merge", "-o", "merged"],
    *(["export", "-o", f"out.{suffix}"] for suffix in ("html", "json", "csv", "dot")),
]
NUMBERS = [0, 1, 2, 3, 9, -1, -2, 300, 10**7, -(10**7), 2**40, 2**57, -(2**57), 2**63 - 1, 0.5]
VALUES = [*NUMBERS, 1e300, float("inf"), None, "", "x", "[1]", "{}"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory, recordings, thread_recordings):
    """The fixtures, and a profile of two Dask workers whose tasks depend on each other's."""
    folder = tmp_path_factory.mktemp("originals")
    for n in range(2):
        events = [
            SourceEvent(f"worker {n}", f"tcp://{n}", "clock", n * 10**7, 1000),
            PeerEvent(2, f"tcp://{1 - n}"),
            ProbeEvent("kernels", 1, {"share": 0.5}),
            *(KeyEvent(task, 10 * n + task, [10 * (1 - n) + task - 1]) for task in (1, 2, 3)),
        ]
        copies = [(2, 0, "x", 1, 2, 0)]
        write(folder / str(n), chain(3 + n, workers=(0, 1)), 1, 1, copies=copies, events=events)
    merge([folder / "0", folder / "1"], folder / "dask")
    recorded = [
        *(recordings / f"{name}.stardial" for name in ("shared", "cupy-host_bound")),
        thread_recordings / "memory_growth_cache_in_tasks.stardial",
        thread_recordings / "lock_contention_download_under_a_caches_lock.stardial",
    ]
    chunked = FIXTURE.with_name("profile-7.stardial")
    return [FIXTURE, PROBED_FIXTURE, NESTED_FIXTURE, chunked, *recorded, folder / "dask"]


def changed_json(data, value):
    """Return the value with one of its parts, at any depth, replaced or removed."""
    if not (isinstance(value, (dict, list)) and value and data.draw(st.integers(0, 9))):
        return data.draw(st.sampled_from([*VALUES, [], {}, True]))
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if data.draw(st.integers(0, 4)):
        value[key] = changed_json(data, value[key])
    else:
        del value[key]
    return value


def change_one_row(data, connection):
    """Delete a row, repeat it, or change one of its values."""
    names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    tables = {name: connection.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}
    table = data.draw(st.sampled_from([name for name, rows in tables.items() if rows]))
    rows = [list(row) for row in tables[table]]
    row = rows[data.draw(st.integers(0, len(rows) - 1))]
    how = data.draw(st.sampled_from(["change"] * 8 + ["delete", "repeat"]))
    if how == "delete":
        rows.remove(row)
    elif how == "repeat":
        rows.append(row)
    else:
        column = data.draw(st.integers(0, len(row) - 1))
        if str(row[column]).startswith(("[", "{")):
            row[column] = json.dumps(changed_json(data, json.loads(row[column])))
        else:
            row[column] = data.draw(st.sampled_from(VALUES))
    with contextlib.suppress(sqlite3.IntegrityError), connection:
        connection.execute(f"DELETE FROM {table}")
        connection.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", rows)


@given(data=st.data())
def test_a_profile_with_any_value_changed_is_refused_or_can_be_used(originals, data):
    path = originals[-1].with_name("changed")
    shutil.copyfile(data.draw(st.sampled_from(originals)), path)
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        change_one_row(data, connection)
    try:
        profile = profiling.load(path)
    except profiling.ProfileError as error:
        assert "damaged" in str(error)  # noqa: PT017
        return
    assert all(map(repr, [*profile.workers, *profile.tasks, *profile.transfers]))
    command, errors = data.draw(st.sampled_from(COMMANDS)), io.StringIO()
    with (
        contextlib.chdir(path.parent),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(errors),
    ):
        status = main([*command, str(path)])
    assert "damaged" not in errors.getvalue()
    assert status == 0 or command[0] == "predict"  # It refuses workers that a task cannot use.


def test_the_error_of_a_refused_profile_does_not_keep_it_locked(tmp_path):
    write(tmp_path / "p", chain(2), 1, 1, copies=[(0, 1, "x", n, n + 1, 0) for n in range(3)])
    alter(tmp_path / "p", f"UPDATE transfer_rows SET src = {2**57}")
    with pytest.raises(profiling.ProfileError, match="damaged") as _kept:
        profiling.load(tmp_path / "p")
    alter(tmp_path / "p", "DELETE FROM transfer_rows")
    assert len(profiling.load(tmp_path / "p").tasks) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE runs SET machine = json_set(machine, '$.cores', 'x')", "runs .* wrong type"),
        ("UPDATE runs SET settings = '{}'", "runs is missing"),
        ("UPDATE task_rows SET outcome = 3", "outcome of a row in task_rows"),
        ("UPDATE task_rows SET worker_id = 9", "worker that is missing"),
        ("UPDATE task_rows SET start_to_end = -5", "ends before it starts"),
        ("UPDATE transfer_rows SET data = 999", "missing text"),
        ("UPDATE workers SET kind = 'tpu'", "unknown kind"),
        ("UPDATE state_chunks SET intervals = '[19]'", "unknown state"),
        ("UPDATE probes SET details = '{\"events\": 1}'", "probes .* wrong type"),
        ("UPDATE launches SET launch = json_set(launch, '$.occupancy', 'x')", "launches"),
    ],
)
def test_the_loader_says_what_is_damaged(tmp_path, change, cause):
    alter(shutil.copy(PROBED_FIXTURE, tmp_path / "p"), change)
    with pytest.raises(profiling.ProfileError, match=f"is damaged .*{cause}"):
        profiling.load(tmp_path / "p")


@pytest.mark.parametrize(
    "command", [["report"], ["diff", str(FIXTURE)], ["export", "-o", "a.html"]]
)
def test_a_bug_in_the_report_is_not_reported_as_damage(monkeypatch, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Track, "totals", lambda track: {}["planted"])
    with pytest.raises(KeyError, match="planted"):
        main([*command, str(FIXTURE)])
