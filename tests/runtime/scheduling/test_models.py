"""What performance models learn, and the file that keeps them between runs."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, alter, python

import stardial as sd
from stardial._cli import main
from stardial._memory.data import ON_HOST, Data
from stardial._memory.interfaces.arrays import NumpyInterface
from stardial._scheduling.perfmodel import fingerprint, model_file
from stardial._scheduling.perfmodel.estimates import UNKNOWN, SizeModel
from stardial._scheduling.perfmodel.models import Models
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._format.timing import NOT_MEASURED, TaskTiming

FIXTURE = ROOT / "tests" / "fixtures" / "models-1.sqlite"


def zeros(*shape):
    return Data(NumpyInterface(np.zeros(shape)), "x", ON_HOST)


def learn(file):
    """Return models with a few samples, the same as those in the stored fixture."""
    models = Models(["core", "card"], Accounts(1, 1, lambda: 0, False), file)
    footprint = models.footprint_of("gemm", ("a", "b"), [zeros(4, 8)])
    for worker, time in ((0, 900), (0, 100_000), (0, 1000), (1, 30), (1, 50)):
        models.record_task(
            footprint, TaskTiming(worker, 0, 0, 0, 0, time + 7, 0, 7, 64.0, NOT_MEASURED)
        )
    for nbytes in (1 << 10, 1 << 10, 1 << 24, 1 << 24):
        models.record_copy(0, 1, nbytes, 5000 + nbytes // 32)
    return models


def listed(capsys, *names):
    assert main(["models", "--json", *names]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def file():
    return model_file.path()


@pytest.mark.parametrize("written", ["now", "in format 1"])
def test_models_are_kept_listed_and_cleared(file, capsys, written):
    learn(file).save() if written == "now" else shutil.copy(FIXTURE, file)
    found = listed(capsys)
    assert [(c["hardware"], c["shapes"], c["count"], c["time_ns"]) for c in found["codelets"]] == [
        ("card", "f8[4, 8]", 2, 30),
        ("core", "f8[4, 8]", 3, 1000),
    ]
    assert [(b["latency_ns"], b["bytes_per_second"]) for b in found["buses"]] == [(5000, 32e9)]
    accounts = Accounts(1, 1, lambda: 0, False)
    again, data = (
        Models(["core", "another card"], accounts, file),
        zeros(4, 8),
    )
    assert [again.footprint_of("gemm", ("a", "b"), [data]).time(place) for place in (0, 1)] == [
        1000,
        UNKNOWN,
    ]
    assert again.footprint_of("gemm", ("changed", "b"), [data]).time(0) == UNKNOWN
    assert [main(["models", "--clear", name]) for name in ("gem", "gemm")] == [2, 0]
    capsys.readouterr()
    assert (listed(capsys)["codelets"], main(["models"])) == ([], 0)


def test_gpus_that_share_a_bus_divide_its_bandwidth():
    models, data = learn(None), zeros(4000)
    assert [models.transfer_time(data, place) for place in (0, 1)] == [0, 6000]
    models._accounts.buses[0, 1].ngpus = 2
    assert models.transfer_time(data, 1) == 7000


def test_an_unseen_size_is_regressed_past_an_outlier():
    curve = SizeModel()
    assert curve.regress(100) == UNKNOWN
    for size in (1000, 2000, 4000, 8000, 16_000):
        for _ in range(2):
            curve.add(curve.at(str(size), size), round(size**1.5) * (50 if size == 4000 else 1))
        if size == 1000:
            assert curve.regress(10_000) == UNKNOWN
    assert curve.regress(64_000) == pytest.approx(64_000**1.5, rel=0.01)


def test_a_runtime_learns_without_compilation_failures_or_an_injected_clock(capsys, clock):
    import numba

    @sd.codelet(sd.R)
    def work(x, compiles=False):
        return numba.njit(lambda: 1)() if compiles else 1 / len(x)

    for options in ({}, {"clock": clock}):
        with sd.Runtime(1, 0, sched="dmda", **options) as rt:
            x = rt.register(np.zeros(3, np.float32))
            for compiles in (False, True, False):
                rt.submit(work, x, compiles)
            assert rt.submit(work, rt.empty(0)).exception()
            rt.submit(abs, 1)
    assert [(c["name"], c["shapes"], c["count"]) for c in listed(capsys)["codelets"]] == [
        ("work", "f4[3]", 2)
    ]


def test_a_fingerprint_follows_the_code_and_what_it_calls_but_not_its_place():
    def of(text):
        exec(text, names := {})
        return fingerprint.of(names["body"])

    text = "def kernel(x): return x in {'a', 'b', 'c'} or 2\ndef body(x): return kernel(x)"
    assert of(text) == of(f"\n# moved\n{text}")
    assert (
        len({of(text), of(text.replace("2", "3")), of(text.replace("n kernel", "n -kernel"))}) == 3
    )
    program = f"{text}\nfrom stardial._scheduling.perfmodel.fingerprint import of\nprint(of(body))"
    assert {python("-c", program, PYTHONHASHSEED=seed).stdout for seed in "12"} == {f"{of(text)}\n"}


SAVER = """
import os, sys, traceback
from pathlib import Path
from stardial._scheduling.perfmodel import model_file

def save(file, name, barrier):
    os.read(barrier, 1)
    model_file.read(file)
    rows = [model_file.Row("core", each, "a", "", 8, 0.0, 1, [5]) for each in ("shared", name)]
    model_file.add(file, rows)

for file in map(Path, sys.argv[1:]):
    barrier, release = os.pipe()
    for name in "abcdef":
        if not os.fork():
            try:
                os.close(release)
                save(file, name, barrier)
            except Exception:
                traceback.print_exc()
            os._exit(0)
    os.close(release)
    for _ in "abcdef":
        os.wait()
"""


@pytest.mark.parametrize("before", [None, b"not a database"])
def test_processes_that_save_at_once_lose_nothing(tmp_path, before):
    files = [tmp_path / str(attempt) / "models.sqlite" for attempt in range(5)]
    for file in files if before else ():
        file.parent.mkdir()
        file.write_bytes(before)
    done = python("-c", SAVER, *files)
    assert len(done.stderr.splitlines()) == (5 if before else 0), done.stderr
    for file in files:
        times = {row.name: row.times for row in model_file.read(file)}
        assert times == dict.fromkeys("abcdef", 1) | {"shared": 6}
        aside = [path.read_bytes() for path in file.parent.glob("*.damaged-*")]
        assert aside == ([before] if before else [])


def test_a_file_that_another_has_just_replaced_is_not_set_aside(file, monkeypatch, caplog):
    other, locked = learn(file), model_file._locked
    file.write_text("not a database")

    def overtaken(folder, *, exclusive):
        if exclusive:
            monkeypatch.setattr(model_file, "_locked", locked)
            other.save()
        return locked(folder, exclusive=exclusive)

    monkeypatch.setattr(model_file, "_locked", overtaken)
    assert (len(model_file.read(file)), len(caplog.records)) == (4, 1)


def test_the_file_keeps_the_latest_rows(file, monkeypatch):
    monkeypatch.setattr(model_file, "_MAX_ROWS", 2)
    for name in "abac":
        model_file.add(file, [model_file.Row("core", name, "code", "", 8, 0.0, 1, [5])])
    assert {row.name: row.times for row in model_file.read(file)} == {"a": 2, "c": 1}


def altered(sql):
    return lambda file: alter(file, sql)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_text("not a database"),
        lambda file: file.write_bytes(file.read_bytes()[:5000]),
        lambda file: file.write_bytes(file.read_bytes()[:8192] + bytes(4096)),  # the index
        altered("UPDATE series SET name = 'another', samples = ''"),
        altered("PRAGMA application_id = 5"),
        altered("UPDATE series SET samples = '[1, -2]'"),
        altered("UPDATE series SET size = 'large'"),
        altered("ALTER TABLE series RENAME TO other"),
    ],
)
@pytest.mark.parametrize("while_running", [False, True])
def test_a_damaged_file_is_set_aside_with_a_warning(file, damage, while_running, caplog):
    running = learn(shutil.copy(FIXTURE, file))
    damage(file)
    before = file.read_bytes()
    (running if while_running else learn(file)).save()
    assert [path.read_bytes() for path in file.parent.glob("*.damaged-*")] == [before]
    assert (len(model_file.read(file)), len(caplog.records)) == (4, 1)


def test_a_damaged_file_that_cannot_be_renamed_is_reported_and_kept(file, monkeypatch, caplog):
    file.write_text("not a database")
    monkeypatch.setattr(Path, "rename", mock.Mock(side_effect=OSError(13, "Permission denied")))
    learn(file).save()
    (message,) = caplog.messages
    assert message.endswith("and cannot be set aside: Permission denied")


@given(st.dictionaries(st.integers(0, 12_287), st.integers(0, 255), max_size=20))
def test_no_damage_stops_a_runtime(changes):
    data = bytearray(FIXTURE.read_bytes())
    for at, value in changes.items():
        data[at // 4096 * 4096 + (at % 1024 - 700) % 4096] = value  # where a page has its rows
    (file := Path(os.environ["STARDIAL_HOME"], "fuzzed")).write_bytes(data)
    models = learn(file)
    models.save()
    assert models.version > 0


def test_a_newer_file_or_a_home_that_cannot_be_written_is_left_alone(file, caplog):
    altered("PRAGMA user_version = 99")(shutil.copy(FIXTURE, file))
    before = file.read_bytes()
    learn(file).save()
    learn(file / "below a file").save()
    assert (file.read_bytes(), len(caplog.records), main(["models"])) == (before, 2, 2)
