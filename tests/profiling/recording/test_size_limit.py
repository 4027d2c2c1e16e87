"""`STARDIAL_TRACE_LIMIT`: the oldest detail goes, and the totals stay exact."""

import contextlib
import html
import json
import logging
import sys

import pytest
import service
from support import alter, python, query

import stardial as sd
from stardial import profiling
from stardial._cli import main
from stardial.profiling._format import buffer, checkpoints, database
from stardial.profiling._recording import limit_setting
from stardial.profiling._trimming import rows, trim

MIB = 2**20
OF_THE_DETAIL = {
    "coverage", "findings", "critical_path", "critical_path_ns", "median_ns", "p95_ns",
    "estimated_joules", "unexplained_bytes", "grid", "block",
}  # fmt: skip


@pytest.fixture
def path(tmp_path):
    return tmp_path / "limited.stardial"


def totals(value):
    if isinstance(value, dict):
        return {key: totals(each) for key, each in value.items() if key not in OF_THE_DETAIL}
    return list(map(totals, value)) if isinstance(value, list) else value


def report(path, **selection):
    return profiling.load(path).report(**selection)


def drop(path, limit):
    with contextlib.closing(database.open_for_writing(path)) as connection:
        is_full = checkpoints.size_of(connection).used > checkpoints.Limit(limit).high
        while is_full and trim.drop_oldest(connection, path, checkpoints.Limit(limit)):
            pass


def serve(path, limit, batches=60, requests=50, before_each=lambda service: None):
    """Drop detail after each batch, as the helper process would."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limit_setting, "in_bytes", lambda: limit)
        running = service.Service(path)
    for number in range(batches):
        before_each(running)
        running.serve(requests, last=number == batches - 1)
        drop(path, limit)
    running.close()
    return path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return service.write(tmp_path_factory.mktemp("whole") / "whole.stardial", 60, 50)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    return serve(tmp_path_factory.mktemp("limited") / "limited.stardial", MIB)


def test_every_total_equals_that_of_a_profile_without_a_limit(whole, limited):
    assert limited.stat().st_size <= MIB < whole.stat().st_size
    assert 0 < len(profiling.load(limited).tasks) < 3000
    expected, found = totals(report(whole)), totals(report(limited))
    for key in expected:
        assert found[key] == expected[key], key
    assert profiling.load(limited).workers == profiling.load(whole).workers


def test_the_remaining_detail_is_complete_from_where_the_report_says(whole, limited):
    assert report(whole)["coverage"]["detail_from_ns"] is None
    since = report(limited)["coverage"]["detail_from_ns"] / 1e9
    assert 15 < since < 30
    assert totals(report(limited, since=since)) == totals(report(whole, since=since))
    assert report(limited)["critical_path"] == report(whole, since=since)["critical_path"]
    assert all(each["start_ns"] >= since * 1e9 for each in report(limited)["findings"])
    assert "was dropped to keep within STARDIAL_TRACE_LIMIT" in str(report(limited))
    assert report(limited, since=1)["coverage"]["since_ns"] == round(since * 1e9)
    for dropped in ({"until": 5}, {"region": "warm-up"}):
        with pytest.raises(profiling.ProfileError, match="was dropped"):
            report(limited, **dropped)


def test_what_belongs_to_a_task_is_dropped_with_it(limited):
    tasks = query(limited, "SELECT id FROM tasks WHERE name != 'infer' ORDER BY id")
    assert query(limited, "SELECT id FROM counters ORDER BY id") == tasks


def test_a_codelet_and_a_kernel_with_no_detail_left_keep_their_typical_figures(whole, limited):
    def early(path):
        found = report(path)
        return found["codelets"][-1], found["gpus"][0]["kernels"][-1]

    (codelet, kernel), expected = early(limited), early(whole)
    assert (codelet["name"], kernel["name"]) == ("load", "fill")
    assert (codelet, kernel) == expected


def test_the_report_on_one_run_says_that_it_lacks_the_totals_of_its_process(limited):
    found = profiling.load(limited, run=1).report()
    assert found["task_count"] == 6000
    assert [each["what"] for each in found["unrecorded"]] == ["activity", "samples"]


def test_every_command_reads_it_and_a_merge_keeps_the_totals(limited, path, capsys):
    assert not main(["merge", str(limited), "-o", str(path)])
    assert totals(report(path))["codelets"] == totals(report(limited))["codelets"]
    assert report(path)["gpus"] == report(limited)["gpus"]
    for suffix in (".html", ".json", ".csv", ".dot", ".speedscope.json"):
        assert not main(["export", str(limited), "-o", str(path.with_suffix(suffix))])
    assert not main(["diff", str(limited), str(path)])
    assert not main(["predict", str(limited), "--json"])
    assert "were dropped" in capsys.readouterr().out


def test_names_threads_and_waits_without_end_do_not_fill_the_file(path, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_TEXTS", 50)
    monkeypatch.setattr(rows, "MAX_TEXTS", 50)

    def one_more_of_each(running):
        at = service.ORIGIN + running.requests * service.REQUEST_NS
        for n in range(50):
            name = f"{running.requests} {n}".ljust(250, ".")
            running._run.add(service.TransferEvent(1, 0, name, 1, at, at + 1, False))
            running._run.add(service.WaitEvent(10**6, None, at + 10 * n, at + 10 * n + 3))

    found = report(serve(path, MIB, 110, 2, one_more_of_each))
    assert path.stat().st_size <= MIB
    assert found["buses"][1]["count"] == 5500
    waits = "SELECT count(*) < 3000, sum(end_ns - start_ns) FROM task_waits WHERE id = 1000000"
    assert query(path, waits) == [(1, 3 * 5500)]
    handlers = [each for each in found["threads"] if each["states"]["sleeping"]]
    assert "(other threads)" in [each["name"] for each in handlers]
    assert sum(each["total_ns"] for each in handlers) == 110 * (2 * service.REQUEST_NS - 1)


def test_two_helpers_do_not_count_the_same_detail_twice(whole, path, monkeypatch):
    monkeypatch.setattr(limit_setting, "in_bytes", lambda: MIB)
    service.write(path, 60, 50)
    plan = trim._plan

    def overtaken(*arguments):
        monkeypatch.setattr(trim, "_plan", plan)
        drop(path, MIB)
        return plan(*arguments)

    monkeypatch.setattr(trim, "_plan", overtaken)
    drop(path, MIB)
    assert path.stat().st_size <= MIB
    assert totals(report(path)) == totals(report(whole))


@pytest.mark.parametrize(
    "change",
    [
        "run_totals SET key = '[1]' WHERE subject = 'codelets'",
        "run_totals SET subject = 'new'",
        "run_totals SET figures = '{\"count\": 0.5}' WHERE subject = 'codelets'",
        "process_totals SET figures = '{}' WHERE subject = 'recording'",
        "process_totals SET figures = '['",
    ],
)
def test_damaged_totals_are_reported(limited, path, change):
    path.write_bytes(limited.read_bytes())
    alter(path, f"UPDATE {change}")
    with pytest.raises(profiling.ProfileError, match="damaged"):
        profiling.load(path)


PROGRAM = """
import concurrent.futures, stardial as sd
from stardial import profiling

with sd.Runtime(ncpu=2, ncuda=0) as rt, concurrent.futures.ThreadPoolExecutor(2) as pool:
    for _ in range(20):
        with profiling.region("batch"):
            for n in range(1000):
                rt.submit(abs, n)
            list(pool.map(abs, range(100)))
            rt.wait_all()
        profiling.flush()
"""


def test_a_real_program_stays_within_the_limit(path):
    (script := path.with_name("busy.py")).write_text(PROGRAM)
    done = python("-m", "stardial", "run", "-o", path, script, STARDIAL_TRACE_LIMIT="1")
    assert done.returncode == 0, done.stderr
    assert sorted(each.name for each in path.parent.iterdir()) == [script.name, path.name]
    assert path.stat().st_size <= MIB
    found = json.loads(json.dumps(report(path)))
    assert found["coverage"]["detail_from_ns"] > 0
    assert found["task_count"] == found["codelets"][0]["count"] == 20_000
    assert (found["regions"][0]["count"], found["pools"][0]["task_count"]) == (20, 2000)
    assert len(found["processes"]) == 1
    for worker in found["workers"]:
        assert sum(worker["states"].values()) == worker["total_ns"]
        assert sum(worker["sleep"].values()) == worker["states"]["sleeping_time"]


def test_a_file_that_is_already_too_large_shrinks(whole, path, monkeypatch):
    path.write_bytes(whole.read_bytes())
    monkeypatch.setenv("STARDIAL_TRACE_LIMIT", "1")
    with sd.Runtime(ncpu=1, ncuda=0, trace=path) as rt:
        rt.submit(abs, 1)
    assert path.stat().st_size <= MIB
    assert [each["task_count"] for each in report(path)["runs"]] == [6000, 1]


def test_a_file_that_cannot_get_small_enough_goes_on_with_one_warning(path, monkeypatch, caplog):
    service.write(path)
    alter(path, "INSERT INTO source_files VALUES (1, '/app.py', hex(zeroblob(600000)))")
    monkeypatch.setenv("STARDIAL_TRACE_LIMIT", "1")
    with caplog.at_level(logging.WARNING), sd.Runtime(ncpu=1, ncuda=0, trace=path) as rt:
        for _ in range(3):
            rt.submit(abs, 1).result()
            profiling.flush()
    assert caplog.text.count("will exceed STARDIAL_TRACE_LIMIT") == 1
    assert report(path)["task_count"] == 203


def test_if_the_helper_fails_the_trace_stops_but_not_the_program(whole, path, monkeypatch, caplog):
    path.write_bytes(whole.read_bytes())
    monkeypatch.setenv("STARDIAL_TRACE_LIMIT", "1")
    monkeypatch.setattr(sys, "executable", str(path.with_name("missing")))
    with sd.Runtime(ncpu=1, ncuda=0, trace=path) as rt:
        profiling.flush()
        assert rt.submit(abs, -1).result() == 1
    assert caplog.text.count("has stopped") == 1
    assert "STARDIAL_TRACE_LIMIT" in caplog.text


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "2GB"])
def test_a_wrong_limit_is_refused_before_the_old_profile_is_replaced(path, monkeypatch, value):
    before = service.write(path, 1, 1).read_bytes()
    monkeypatch.setenv("STARDIAL_TRACE_LIMIT", value)
    with pytest.raises(ValueError, match="STARDIAL_TRACE_LIMIT"), profiling.record(path):
        pass
    assert path.read_bytes() == before


def test_the_page_begins_after_the_dropped_detail_and_can_leave_all_source_out(limited, tmp_path):
    page, found = tmp_path / "page.html", report(limited)
    texts = [html.escape(line["text"]) for line in found["lines"]]
    assert main(["export", str(limited), "-o", str(page)]) == 0
    assert f'"from":{found["coverage"]["detail_from_ns"]},' in page.read_text()
    assert texts[0] in page.read_text()
    assert main(["export", str(limited), "-o", str(page), "--no-source"]) == 0
    assert [text for text in texts if text in page.read_text()] == []
