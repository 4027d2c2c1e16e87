"""CPU quotas, kinds of file system and clocks, on machines that are described by fake files."""

import json
import os
from pathlib import Path

import pytest
from support import python

import stardial as sd
from stardial.profiling._base import containers, machine, mounts


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """A function that adds a line to an empty table of mounts."""
    monkeypatch.setattr(mounts, "TABLE", tmp_path / "mountinfo")

    def add(point, kind, root="/", options="rw"):
        point = str(point).replace(" ", r"\040")
        with mounts.TABLE.open("a") as table:
            table.write(f"37 36 0:33 {root} {point} rw shared:1 - {kind} source {options}\n")

    return add


@pytest.fixture
def cgroups(tmp_path, monkeypatch, mount):
    """A function that puts the process of a 64-core machine in a cgroup."""
    monkeypatch.setattr(containers, "CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)

    def enter(version, own, quotas, root="/"):
        top = tmp_path / "the cgroups"
        mount(tmp_path / "cpuset", "cgroup", options="rw,cpuset")
        if version == 1:
            mount(top, "cgroup", root, "rw,cpu,cpuacct")
            containers.CGROUPS.write_text(f"3:cpuset:/other\n2:cpu,cpuacct:{own}\n0::/\n")
        else:
            mount(top, "cgroup2", root)
            containers.CGROUPS.write_text(f"0::{own}\n")
        for group, quota in quotas.items():
            (folder := top / group).mkdir(parents=True, exist_ok=True)
            if version == 1:
                (folder / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
                (folder / "cpu.cfs_period_us").write_text("100\n")
            else:
                (folder / "cpu.max").write_text(f"{quota or 'max'} 100\n")

    return enter


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("own", "root", "quotas", "cores"),
    [
        ("/", "/", {".": 400}, 4),
        ("/", "/", {".": 250}, 3),
        ("/", "/", {".": 10}, 1),
        ("/", "/", {".": 9900}, 64),
        ("/", "/", {".": None}, 64),
        ("/", "/", {".": "nonsense"}, 64),
        ("/pod/a:b", "/", {"pod": 200, "pod/a:b": None, "pod/other": 100}, 2),
        ("/pod/app", "/", {"pod": 800, "pod/app": 300}, 3),
        ("/docker/id/job", "/docker/id", {".": 600, "job": 500}, 5),
        ("/elsewhere", "/docker/id", {".": 600}, 64),
        ("/../outside", "/", {".": 600}, 64),
    ],
)
def test_the_smallest_quota_above_the_process_counts(cgroups, version, own, root, quotas, cores):
    cgroups(version, own, quotas, root)
    assert machine.core_count() == cores


def test_the_quota_sets_the_default_number_of_workers(cgroups):
    cgroups(2, "/", {".": 300})
    with sd.Runtime(ncuda=0) as rt:
        assert len(rt.workers) == 3


def test_a_system_without_proc_has_no_quota_and_no_disk_known_to_be_local(cgroups, tmp_path):
    assert (machine.core_count(), mounts.is_local(tmp_path)) == (64, False)


def test_the_nearest_and_newest_mount_decides_whether_a_file_is_local(mount, tmp_path):
    for point, kind in [
        ("/", "overlay"),
        ("/our home", "ext4"),
        ("/our home", "nfs4"),
        ("/our home/tmp", "tmpfs"),
        ("/scratch", "lustre"),
        ("/bucket", "fuse.gcsfuse"),
        ("/rootless", "fuse.fuse-overlayfs"),
    ]:
        mount(point, kind)
    (tmp_path / "link").symlink_to("/scratch/p")
    local = "/p", "/our home/tmp/p", "/scratchpad/p", "/rootless/p"
    shared = "/our home/p", "/scratch/a/p", "/bucket/p", tmp_path / "link"
    assert [mounts.is_local(Path(path)) for path in local + shared] == [True] * 4 + [False] * 4


def test_where_the_monotonic_clock_is_coarse_a_short_task_still_has_a_length(tmp_path):
    program = """
import sys, time, types
info, tick = time.get_clock_info, 15_625_000
coarse = types.SimpleNamespace(resolution=tick / 1e9)
time.get_clock_info = lambda name: coarse if name == "monotonic" else info(name)
time.monotonic_ns = lambda: time.perf_counter_ns() // tick * tick
import stardial as sd
with sd.Runtime(ncpu=1, ncuda=0, trace=sys.argv[1]) as rt:
    for _ in range(20):
        rt.submit(time.sleep, 1e-4)
tasks = sd.profiling.load(sys.argv[1]).tasks
print(len(tasks), min((task.end_time - task.start_time).ns for task in tasks) >= 100_000)
"""
    done = python("-c", program, tmp_path / "p")
    assert (done.stdout, done.stderr) == ("20 True\n", "")


WITHOUT_POSIX = """
import asyncio, multiprocessing, os, signal, subprocess, sys, time, uuid
import numpy, wrapt  # These are loaded while they can still tell that this is Linux.
for module, names in {
    os: "fork register_at_fork sched_getaffinity getuid geteuid killpg sysconf O_NONBLOCK",
    time: "clock_gettime clock_gettime_ns pthread_getcpuclockid CLOCK_MONOTONIC_RAW",
    signal: "SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGKILL SIGPIPE SIGALRM pthread_sigmask",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(fcntl=None, resource=None)
sys.platform = "win32"
import stardial as sd
from stardial._cli import main
from stardial.profiling._probes.activity import devices
devices.driver = lambda: None  # Windows has no libcuda.so.1.
with sd.Runtime(ncpu=2, ncuda=0, sched="dmda", trace=sys.argv[1]) as rt:
    rt.submit(abs, -1)
sys.exit(main(["report", sys.argv[1], "--json"]))
"""


def test_tasks_profiles_and_reports_need_none_of_the_calls_that_windows_lacks(tmp_path):
    done = python("-c", WITHOUT_POSIX, tmp_path / "p")
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["runs"]) == len(sd.profiling.load(tmp_path / "p").tasks) == 1
