"""The kernel probes, on fake instruments with known answers, and the files that control them."""

import ctypes
import json
import os
import signal
import threading
from collections import Counter
from types import SimpleNamespace

import attrs
import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from hypothesis import given
from hypothesis import strategies as st
from live_control import start_up_file, take_measurements
from profiles import MS, SAMPLED
from support import eventually

import stardial as sd
from stardial import profiling
from stardial._cli import kernels as command
from stardial._cli import main
from stardial.profiling import KernelMetrics, ProbeUnavailable, StallSampler
from stardial.profiling._api import kernel_monitors
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._format.kernels import names
from stardial.profiling._probes.cupti import library, source_lines
from stardial.profiling._probes.kernels import conf, live, sass, session
from stardial.profiling._probes.kernels.instruments import LaunchCall
from stardial.profiling._probes.kernels.session import Session

COUNTS = {
    "warp_instructions": 10,
    "thread_instructions": 300,
    "warp_instructions_on": 9,
    "thread_instructions_on": 200,
    "warp_instructions_unsure": 1,
    "sectors": 36,
    "ideal_sectors": 8,
    "global_accesses": 2,
    "cache_lines": 33,
    "divergent_branches": 1,
    "uniform_branches": 3,
}


class FakeInstruments:
    """A launch's counts are `COUNTS` times its grid. Like CUPTI, it allows one probe at a time."""

    def __init__(self, before_launch, after_launch):
        self.before_launch, self.after_launch = before_launch, after_launch
        self.attached = self.listening = self.shut_down = False
        self.under, self.broken, self.empty = None, {}, False

    def launch(self, name="k", grid=1, function=1, works=True):
        """Launch a kernel, and return the name of the probe that measured it, if any."""
        if self.listening:
            self.before_launch(lambda: LaunchCall(name, (grid, 1, 1), (64, 1, 1), 0, function, 1))
        under = self.under
        if self.listening and not self.shut_down:
            self.after_launch(works)
        return under

    def _call(self, name):
        if name in self.broken:
            raise self.broken[name]

    def attach(self):
        self._call("attach")
        self.attached = True

    def detach(self):
        self.attached = False

    def listen(self, wanted):
        self.listening = wanted

    def has_shut_down(self):
        return self.shut_down

    def prepare(self, context, counting):
        self._call("prepare")

    def synchronize(self):
        self._call("synchronize")

    def occupancy(self, call):
        self._call("occupancy")
        return 0.5, "registers"

    def start_counting(self, call, probe="metrics"):
        self._call("start")
        assert self.under is None
        self.under = probe

    def start_sampling(self, call, period):
        self.start_counting(call, "stalls")

    def stop_counting(self, call):
        self.under = None
        self._call("stop")
        return None if self.empty else {name: n * call.grid[0] for name, n in COUNTS.items()}

    def stop_sampling(self, call, period):
        total = 110 * bool(self.stop_counting(call))
        return attrs.evolve(SAMPLED.stalls, name=call.name, period=period, total_samples=total)


@pytest.fixture
def gpu(nvml, monkeypatch):
    monkeypatch.setattr(session, "_session", Session(FakeInstruments))
    monkeypatch.setattr(kernel_monitors, "context_to_try", lambda device: 1)
    return session._session._instruments


@pytest.mark.parametrize(
    ("warp_level", "exclude", "expected"),
    [(True, False, 10), (True, True, 9), (False, False, 300), (False, True, 200)],
)
def test_each_launch_has_its_figures(gpu, warp_level, exclude, expected):
    with KernelMetrics(warp_level=warp_level, exclude_pred_off=exclude) as metrics:
        (
            gpu.launch(grid=1),
            gpu.launch("stardial_spinner"),
            gpu.launch(works=False),
            gpu.launch(grid=2),
        )
    assert (gpu.launch(), gpu.attached) == (None, False)
    first, second = metrics.launches
    assert (first.instructions, second.instructions) == (expected, 2 * expected)
    assert (first.occupancy, first.coalescence, first.divergence) == (0.5, 8 / 36, 0.25)
    assert bool(first.estimated) == (warp_level and exclude)
    assert str(metrics).splitlines()[-1].split()[-4:] == ["50.0%", "registers", "22.2%", "25.0%"]


def test_occupancy_alone_slows_nothing(gpu):
    gpu.broken["synchronize"] = AssertionError()
    with KernelMetrics("Occupancy") as metrics:
        assert gpu.launch() is None
    assert repr(metrics.launches) == "(<Launch 'k': occupancy 50%>,)"


def test_with_both_probes_a_kernels_launches_alternate(gpu):
    with StallSampler(512) as sampler, KernelMetrics() as metrics:
        under = [gpu.launch(name) for name in "ababa"]
    assert under == ["stalls", "stalls", "metrics", "metrics", "stalls"]
    assert [(k.name, k.launches, k.total_samples, k.period) for k in sampler.kernels] == [
        ("a", 2, 220, 512),
        ("b", 1, 110, 512),
    ]
    top = sampler.kernels[0].lines[0]
    assert (top.line, top.samples, top.latency_samples) == (8, 160, 130)
    assert "global" in top.stalls[0].explanation
    assert [launch.instructions for launch in metrics.launches] == [None, None, 10, 10, None]
    assert "turn" in metrics.launches[0].unavailable["instructions"]
    assert "turn" not in str(metrics)


def test_threads_launch_one_at_a_time(gpu):
    with KernelMetrics() as metrics:
        threads = [
            threading.Thread(target=lambda n=n: [gpu.launch(grid=n) for _ in range(200)])
            for n in (1, 2)
        ]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert Counter(launch.instructions for launch in metrics.launches) == {10: 200, 20: 200}


def test_no_records_and_graphs_give_reasons_not_zeros(gpu):
    gpu.empty = True
    with StallSampler() as sampler:
        gpu.launch(), gpu.launch("a CUDA graph", function=0)
    with KernelMetrics() as metrics:
        gpu.launch()
    assert sampler.kernels == ()
    assert ["shorter period" in sampler.unavailable["k"], "directly" in str(sampler)] == [True] * 2
    assert metrics.launches[0].instructions is metrics.launches[0].divergence is None
    assert "k has no figure for instructions, coalescence, divergence: CUPTI gave" in str(metrics)


@pytest.mark.parametrize("call", ["synchronize", "prepare", "start", "stop", "occupancy"])
def test_a_failure_in_a_launch_is_one_warning(gpu, call, caplog):
    with KernelMetrics() as metrics:
        gpu.broken[call] = ProbeUnavailable("planted")
        gpu.launch(), gpu.launch()
        gpu.broken.clear()
        gpu.launch()
    assert [launch.unavailable.get("instructions") for launch in metrics.launches] == [
        "planted",
        "planted",
        None,
    ]
    assert len(caplog.records) == 1


def test_ctrl_c_inside_the_driver_is_not_lost(gpu):
    with KernelMetrics():
        gpu.broken["stop"] = KeyboardInterrupt()
        gpu.launch()
        with pytest.raises(KeyboardInterrupt):
            eventually(lambda: False)


@pytest.mark.parametrize("call", ["attach", "prepare"])
def test_a_probe_that_cannot_start_raises_alone_and_warns_in_a_runtime(gpu, call, caplog, tmp_path):
    gpu.broken[call] = ProbeUnavailable("another profiler is attached")
    with pytest.raises(ProbeUnavailable, match="another profiler"):
        StallSampler().start()
    with runtime_on([FakeDevice()], ncpu=0, probes="stalls metrics", trace=tmp_path / "p") as rt:
        task = rt.submit(sd.codelet(where="cuda")(gpu.launch))
    assert (task.result(), task.profiling_info.instrumented, gpu.attached) == (None, False, False)
    assert len(caplog.records) == 1
    assert "another profiler" in str(profiling.load(tmp_path / "p").report())


@pytest.mark.parametrize(
    ("status", "cure"),
    [
        (35, "run as root"),
        (39, "another profiler"),
        (26, "DCGM"),
        (999, "check"),
        (15, "libnvperf"),
        (23, "another profiler"),
        (27, "from Turing on"),
        (38, "too new"),
        (40, "hypervisor"),
        (42, "mining"),
        (44, "SLI"),
        (46, "upgrade nvidia-cuda-cupti"),
    ],
)
def test_cuptis_errors_have_advice(monkeypatch, status, cure):
    class Library:
        cuptiSubscribe = cuptiGetResultString = staticmethod(lambda *args: status)

    monkeypatch.setattr(library, "load", Library)
    with pytest.raises(ProbeUnavailable, match=f"cuptiSubscribe answers {status}: .*{cure}"):
        library.call("Subscribe")


@pytest.mark.parametrize(
    ("status", "line", "place", "freed"),
    [
        (0, 7, ("/src/a.py", 7), [b"/src", b"a.py"]),
        (0, 0, (None, None), [b"/src", b"a.py"]),
        (999, 7, (None, None), []),
    ],
)
def test_the_names_of_a_source_line_are_freed(monkeypatch, status, line, place, freed):
    def correlate(pointer):
        found = pointer._obj
        assert (found.cubinSize, found.functionName, found.pcOffset) == (3, b"f", 16)
        found.dirName, found.fileName, found.lineNumber = b"/src", b"a.py", line
        return status

    given_back = []
    cupti = SimpleNamespace(cuptiGetSassToSourceCorrelation=correlate)
    libc = SimpleNamespace(free=lambda pointer: given_back.append(ctypes.string_at(pointer)))
    monkeypatch.setattr(library, "load", lambda: cupti)
    monkeypatch.setattr(source_lines, "_libc", lambda: libc)
    assert (source_lines.source_line(b"a\0b", b"f", 16), given_back) == (place, freed)


def test_bad_arguments_are_refused(monkeypatch):
    for make in (
        lambda: StallSampler(1000),
        lambda: StallSampler(16),
        lambda: KernelMetrics("speed"),
    ):
        with pytest.raises(ValueError, match="must be"):
            make()
    with pytest.raises(ValueError, match="probe_share must be"):
        sd.Runtime(1, 0, probe_share=5)
    monkeypatch.setenv("STARDIAL_PROBE_SHARE", "25 %")
    with sd.Runtime(1, 0) as rt:
        assert rt._components.pool._settings.probe_share == 0.25
    monkeypatch.setenv("STARDIAL_STALL_PERIOD", "100")
    with pytest.raises(ValueError, match="STARDIAL_STALL_PERIOD must be"):
        sd.Runtime(1, 0)


def test_kernel_symbols_are_shortened():
    symbol = "_ZN2at6native18elementwise_kernelILi128EZNS0_3addEvEUliE_EEviT0_"
    assert [names.short(s) for s in (SAMPLED.name, symbol, "cupy_add", "_Zx")] == [
        "gather",
        "elementwise_kernel",
        "cupy_add",
        "_Zx",
    ]


def test_a_runtime_probes_a_share_of_each_codelet_and_marks_their_time(gpu, clock, tmp_path):
    def body(name, grid):
        under = gpu.launch(name, grid)
        sd.current_stream().enqueue(clock.advance, (100 if under else 1) * MS)
        return under

    a, b = (sd.codelet(where="cuda", name=name)(body) for name in "ab")
    options = {"probes": "stalls,metrics", "probe_share": 0.25, "trace": tmp_path / "p"}
    with runtime_on([FakeDevice(clock=clock)], ncpu=0, preemption="on", **options) as rt:
        tasks = [(rt.submit(a, "ka", 1), rt.submit(b, "kb", 3)) for _ in range(9)]
    expected = ["stalls", "metrics", None, None, "stalls", None, None, None, "metrics"]
    assert [[task.result() for task in pair] for pair in tasks] == [
        [probe] * 2 for probe in expected
    ]
    infos = [task.profiling_info for task in tasks[1]]
    assert [info.launches[0].instructions for info in infos] == [10, 30]
    assert (infos[0].instrumented, infos[0].preempted_time) == (True, None)

    report = profiling.load(tmp_path / "p").report()
    codelet = report["codelets"][0]
    assert (codelet["instrumented_count"], codelet["instrumented_ns"]) == (4, 400 * MS)
    assert (codelet["total_ns"], codelet["p95_ns"]) == (405 * MS, MS)
    assert [
        (k["codelet"], k["instructions"], k["stalls"]["launches"]) for k in report["kernels"]
    ] == [
        ("b", 30, 2),
        ("a", 10, 2),
    ]
    assert ("then 25% are probed" in str(report), report["findings"]) == (True, [])


@pytest.mark.parametrize("variable", ["STARDIAL_CONF_FILE", "ONEAGENT_NVBIT_EXTENSION_CONF_FILE"])
def test_an_agent_switches_metrics_on_off_and_on(gpu, tmp_path, monkeypatch, variable, caplog):
    start_up_file(tmp_path, monkeypatch, variable)
    pid, body = os.getpid(), sd.codelet(where="cuda")(lambda: gpu.launch(SAMPLED.name))
    with runtime_on([FakeDevice()], ncpu=0, profiling=None) as rt:

        def after(orders, metrics):
            (tmp_path / "new").write_text(orders)
            (tmp_path / "new").replace(tmp_path / "orders")
            eventually(lambda: len(rt._components.pool._live.metrics) == metrics)
            return rt.submit(body).result(), take_measurements(tmp_path)

        assert (rt.submit(body).result(), gpu.attached) == (None, False)
        assert after(f"1:1\nnonsense\n{pid}:0,2, 3\n", 3) == (
            "metrics",
            ["0:300\n2:6.06\n3:25.00\n"],
        )
        assert after(f"{pid + 1}:0\n", 0) == (None, [])
        assert after(f"{pid}:1", 1) == (None, ["1:50.00\n"])
    assert [record.message.endswith("with ids from 0 to 3") for record in caplog.records] == [True]
    log = (tmp_path / "log").read_text()
    assert (log.count("orders:2: expected"), "kernel __main__::gather(long long): 1:50" in log) == (
        1,
        True,
    )


@pytest.mark.parametrize("probes", ["metrics", "stalls,metrics"])
def test_the_agents_sum_covers_every_task_and_has_only_ids_that_it_knows(
    gpu, tmp_path, monkeypatch, probes
):
    start_up_file(tmp_path, monkeypatch)
    small, large = (
        sd.codelet(where="cuda", name=name)(lambda grid: [gpu.launch(grid=grid) for _ in "ab"])
        for name in ("small", "large")
    )
    with runtime_on([FakeDevice()], ncpu=0, probes=probes) as rt:
        for _ in range(130):
            rt.submit(small, 1), rt.submit(large, 5)
    lines = [line.split(":") for text in take_measurements(tmp_path) for line in text.split()]
    assert sum(int(value) for id, value in lines if id == "0") == 130 * 2 * (1 + 5) * 300
    assert {id for id, _ in lines} == {"0", "1", "2"}
    assert "3:25.00" in (tmp_path / "log").read_text()


def test_global_accesses_are_the_warps_that_touched_a_cache_line():
    by_pc = {  # arithmetic, a dense load, a strided one, and one that half the warps skip
        "warp_instructions": [10, 10, 10, 10],
        "thread_instructions": [320, 320, 320, 320],
        "thread_instructions_on": [320, 320, 320, 160],
        "cache_lines": [0, 10, 320, 5],
    }
    totals = sass._totals({name: np.array(counts) for name, counts in by_pc.items()})
    assert (totals["global_accesses"], totals["cache_lines"]) == (25, 335)


def test_measurements_never_replace_one_another_or_break_a_task(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(live.time, "time_ns", lambda: 5)
    control = live.LiveControl(conf.Conf(measurements_output_dir=tmp_path / "out"), WarnOnce())
    for _ in range(3):
        control.publish(SAMPLED)
    assert take_measurements(tmp_path) == ["1:50.00\n"] * 3
    (tmp_path / "out").rmdir(), (tmp_path / "out").touch()
    control.publish(SAMPLED), control.publish(SAMPLED)
    control.stop()
    assert len(caplog.records) == 1


def test_control_files_may_have_a_bom_crlf_and_comments(tmp_path):
    text = "\ufeff# ours\r\n\r\n  Verbose=TRUE  # why\r\n"
    text += "logfile = '/a b/c#d'\r\nverbose = '1'\r\nruntime_config_path ="
    (path := tmp_path / "conf").write_bytes(text.encode())
    assert conf.read(path) == conf.Conf(verbose=True, logfile=type(path)("/a b/c#d"))
    path.write_bytes("\ufeff 7 : 0 , 1\r\n\r\n7:3,\r\n7:4\r\n8:2\r\n7:\r\n".encode())
    assert conf.requested_metrics(path, 7, (bad := []).append) == {
        "instructions",
        "occupancy",
        "divergence",
    }
    assert [problem.split(": ")[0] for problem in bad] == [f"{path}:4"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("verbos = true", ":2: there is no key 'verbos'; the nearest is verbose"),
        ("verbose", ":2: expected 'key = value'"),
        ("verbose = maybe", ":2: verbose must be true or false"),
        ("mangled_names = no", ":2: mangled_names has another value on line 1"),
        *((f"runtime_config_polling_interval = {n}", ":2: .* positive") for n in ("0", "nan", "")),
        ("v\0e\0", ": the file is not UTF-8"),
        pytest.param("#" * (1 << 20), ": the file is over 1 MiB", id="large"),
    ],
)
def test_a_bad_start_up_file_names_the_line(tmp_path, monkeypatch, line, problem):
    (path := tmp_path / "conf").write_text(f"mangled_names = true\n{line}")
    monkeypatch.setenv("STARDIAL_CONF_FILE", str(path))
    with pytest.raises(ValueError, match=f"{path}{problem}"):
        sd.Runtime(1, 0)
    assert main(["kernels", __file__]) == 2


@given(
    st.lists(
        st.sampled_from([*attrs.fields_dict(conf.Conf), *"=#:,\n\r 07'~"]) | st.text(max_size=2)
    )
)
def test_the_parsers_raise_only_errors_that_name_the_file(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_bytes("".join(pieces).encode())
    assert conf.requested_metrics(path, 7, str) <= set(conf.METRICS)
    try:
        conf.read(path)
    except ValueError as error:
        assert str(error).startswith(f"{path}:")  # noqa: PT017


@pytest.mark.parametrize(
    ("flags", "under"),
    [
        ([], ["stalls", "metrics"]),
        (["--stalls"], ["stalls"] * 2),
        (["--only", "occupancy"], [None] * 2),
    ],
)
def test_the_kernels_command_runs_a_script_under_the_chosen_probes(
    gpu, tmp_path, monkeypatch, capsys, flags, under
):
    (script := tmp_path / "program.py").write_text(
        "import sys\nfrom stardial.profiling._probes.kernels.session import the_session\n"
        "print([the_session()._instruments.launch() for _ in 'ab'], sys.argv[1:], __name__)"
    )

    def in_this_process(words):
        monkeypatch.setattr("sys.argv", ["-c", *words[3:]])
        monkeypatch.setattr("sys.path", [""])
        command.child_main()
        return 128 + signal.SIGSEGV

    monkeypatch.setattr(command, "run_child", in_this_process)
    monkeypatch.setattr(command.opening, "serialise_kernels", lambda: None)
    monkeypatch.setattr(command, "Share", lambda path: None)  # It would last until pytest exits.
    assert main(["kernels", "--json", *flags, str(script), "--json"]) == 139
    printed, table = capsys.readouterr().out.splitlines()
    assert printed == f"{under} ['--json'] __main__"
    (kernel,) = json.loads(table)["kernels"]
    assert (kernel["launches"], bool(kernel["stalls"])) == (2, "stalls" in under)


@pytest.mark.parametrize("in_thread", [False, True])
def test_nothing_waits_for_the_end_of_a_launch_in_which_cupti_shut_down(gpu, in_thread):
    gpu.shut_down, gpu.broken = True, {"stop": RuntimeError("CUPTI has gone")}
    with StallSampler() as sampler:
        if not in_thread:
            gpu.launch()
        for _ in range(2):
            (thread := threading.Thread(target=gpu.launch)).start()
            thread.join()
    assert not gpu.attached
    assert sampler.unavailable == ({} if in_thread else {"k": "CUPTI has gone"})
