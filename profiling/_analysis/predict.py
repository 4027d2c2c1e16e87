"""Predicts the run time on another set of workers, and lists what the prediction assumes."""

from collections.abc import Iterator, Sequence

from stardial.profiling._analysis.analysis import Analysis
from stardial.profiling._analysis.profile_analysis import ProfileAnalysis
from stardial.profiling._analysis.report.runs import makespan
from stardial.profiling._analysis.report_types import Prediction
from stardial.profiling._analysis.simulation import Simulation
from stardial.profiling._analysis.task_activity import TaskActivity
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.text import count, duration, share
from stardial.profiling._loading.run import Run


def predict(
    runs: Sequence[Run],
    ncpu: int | None,
    ncuda: int | None,
    profile: ProfileAnalysis | None = None,
) -> Prediction:
    """Simulate the runs on these workers. Where a number is `None`, each run keeps its own.

    `profile` adds what was recorded beside the runs: the GPUs' activity and the threads' states.
    """
    assumptions = [
        "Each task takes as long as it did, including its wait for data. More workers do not "
        "compete for memory bandwidth, cache or the bus.",
        "The program takes as long between submissions as it did, and waits for the same tasks. "
        "Tasks that other tasks submitted are treated as if the program had submitted them.",
    ]
    cpus, gpus = ncpu, ncuda
    origin = min((run.offset + run.extent[0] for run in runs if run.extent), default=0)
    recorded_end = predicted_end = shift = 0
    for run in sorted((run for run in runs if run.extent), key=lambda run: run.offset):
        analysis = Analysis(run)
        analysis.sampled = profile.task_states(run) if profile else None
        cpus = len(analysis.tracks("cpu")) if ncpu is None else ncpu
        gpus = len(analysis.tracks("cuda")) if ncuda is None else ncuda
        if not (cpus or gpus):
            raise StardialError(
                "a prediction needs a worker, but the numbers of CPU and CUDA workers are both 0"
            )
        activity = TaskActivity(analysis, profile.gpus if profile else ())
        simulation = Simulation(analysis, activity, cpus, gpus)
        start = run.offset + analysis.start - origin
        if start >= recorded_end:  # it started after the earlier runs had ended, and would again
            shift = predicted_end - recorded_end
        recorded_end = max(recorded_end, start + analysis.makespan)
        predicted_end = max(predicted_end, start + shift + simulation.makespan())
        assumptions += _assumptions_on_launches(analysis, activity, simulation, gpus)
        assumptions += _assumptions_for_run(analysis, simulation, cpus, gpus)
    if len(runs) > 1:
        assumptions.append(
            "Each run of the profile gets this many workers, and runs that overlapped in time "
            "overlap again."
        )
    if any(run.address for run in runs):
        assumptions.append("Dask sends each of its workers the same tasks, as soon as it did.")
    return Prediction(
        makespan_ns=predicted_end,
        recorded_makespan_ns=makespan(runs),
        ncpu=cpus,
        ncuda=gpus,
        assumptions=list(dict.fromkeys(assumptions)),
    )


def _assumptions_on_launches(
    analysis: Analysis, activity: TaskActivity, simulation: Simulation, gpus: int
) -> Iterator[str]:
    on_gpu = analysis.on_gpu
    if gpus < 2 or not on_gpu.any():
        return
    launching, executing = activity.launching.sum(), analysis.executing[on_gpu].sum()
    if not activity.is_recorded:
        yield (
            "GPU tasks kept the GPU busy. Its activity was not recorded, so that is not known. If "
            "they spent their time launching short kernels, more GPUs will not help."
        )
    elif simulation.costs.launching.any() and 100 * launching >= executing:
        part = share(launching, executing)
        yield (
            f"For {part} of their time, GPU tasks ran only as fast as the host could launch their "
            "kernels. Launching needs the GIL, so more GPUs do not shorten that part."
        )


def _assumptions_for_run(
    analysis: Analysis, simulation: Simulation, cpus: int, gpus: int
) -> Iterator[str]:
    run, costs = analysis.run, simulation.costs
    source = "as measured" if simulation.wake_was_measured else "a typical figure, not measured"
    yield (
        f"The runtime holds the GIL for {duration(simulation.overhead)} for each task (as "
        f"measured), and a sleeping worker takes {duration(simulation.wake)} to wake ({source})."
    )
    yield from _assumptions_on_cores(analysis, cpus)
    had_one_worker = len(analysis.tracks("cpu")) == 1
    if cpus and (cpus == 1) != had_one_worker:
        yield (
            "BLAS uses as many threads as it did. In a real run that would change: a single CPU "
            "worker keeps all of BLAS's threads, while several workers get one each."
        )
    if gpus and not analysis.on_gpu.any():
        yield "No task ran on a GPU, so the times there are unknown and the CUDA workers stay idle."
    if 0 < analysis.on_gpu.sum() < run.ran.sum():
        yield "A task that moves to the other kind of worker takes its codelet's median time there."
    if run.settings["sched"] not in ("eager", "prio") and cpus and gpus:
        yield (
            "The first free worker takes each task, even if another would finish it sooner, as "
            "under the prio scheduler."
        )
    if costs.unmeasured:
        names = ", ".join(f"'{name}'" for name in sorted(costs.unmeasured)[:5])
        yield f"These codelets were measured on only one kind of worker, and stay on it: {names}."
    if analysis.seems_gil_bound.any():
        yield (
            "Tasks that together used only one core held the GIL, and run one at a time. If they "
            "waited instead, more workers would help. `stardial run` takes samples that tell."
        )
    if costs.tiny.any():
        yield "Tasks that are too short to release the GIL run one at a time."
    busy = _time_on_cpus(analysis)
    for held, name in ((costs.holding_gil, "the GIL"), (costs.holding_lock, "a lock")):
        if busy > 0 and 100 * held.sum() >= busy:
            yield f"Tasks hold {name} for {share(held.sum(), busy)} of their time, one at a time."
    if run.is_total.any():
        yield (
            "A replay in the native loop gains nothing from more workers, nor does a CUDA graph. "
            "Their tasks are recorded only as totals, which cannot be shared out again."
        )
    if analysis.blocked.any():
        yield "A task that waited for other tasks inside its body waits as long again."
    if analysis.compiling.any():
        yield "Each compilation happens once, and takes as long as it did."
    if run.instrumented.any():
        yield "A task that a kernel probe slowed down takes its codelet's median time."
    if analysis.preempted.any():
        yield "No other process uses the GPU, although one did in the recorded run."


def _assumptions_on_cores(analysis: Analysis, cpus: int) -> Iterator[str]:
    cores, busy = analysis.run.machine["cores"], _time_on_cpus(analysis)
    waiting = analysis.sampled.outside_wait.sum() if analysis.sampled else 0
    had = f"The recorded machine had {count(cores, 'core')}."
    if cpus and 10 * waiting > busy:
        yield (
            f"Tasks wait for files, sockets or sleeps for {share(waiting, busy)} of their time, "
            "and as long with more workers. That needs no core, so the workers need up to "
            f"{max(0, cpus * (1 - waiting / busy)):.1f} cores between them, and get them. {had}"
        )
    elif cpus > cores or analysis.without_core.sum() > 0.1 * analysis.span.sum():
        yield f"Each CPU worker has a core to itself. {had}"


def _time_on_cpus(analysis: Analysis) -> float:
    """Return the CPU tasks' time, without their waits for a core, for the GIL and for locks."""
    times = analysis.executing - analysis.without_core
    if analysis.sampled:
        times -= analysis.sampled.gil_wait + analysis.sampled.lock_wait
    return float(times[~analysis.on_gpu].sum())
