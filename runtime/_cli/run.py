"""`stardial run` records a Python program, and prints its report."""

import argparse
import contextlib
import itertools
import os
import select
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from stardial import profiling
from stardial._cli import other_programs
from stardial._cli.arguments import after_dashes, at_least, command
from stardial._cli.core_speed import SpeedProbe
from stardial._cli.output import complain, optional_stderr
from stardial._cli.processes import supervise
from stardial.profiling._base import environment
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.files import exclusive_use
from stardial.profiling._base.text import printable
from stardial.profiling._format import database
from stardial.profiling._loading.reader import load_contents
from stardial.profiling._probes.activity import opening
from stardial.profiling._recording import at_startup, executions, limit_setting
from stardial.profiling._renderers import terminal
from stardial.profiling._renderers.sections import report as sections

_DEFAULT_PROFILE = "run.stardial"
_CHILDREN_GRACE = 1.0  # seconds for the program's children to end after it has


def declare(commands: Any) -> None:
    run = command(commands, _run)
    run.usage = "stardial run [-o PROFILE] [--repeat N] (SCRIPT | -m MODULE) [ARGS]"
    run.add_argument("-o", "--output", metavar="PROFILE", help=f"default: {_DEFAULT_PROFILE}")
    run.add_argument(
        "--repeat",
        type=at_least(1, int),
        default=1,
        metavar="N",
        help="execute the program N times, so that diff can tell a change from noise",
    )
    run.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="a module, as for python -m"
    )
    run.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="and its arguments")


def _run(options: argparse.Namespace) -> int:
    """Run a Python program with a trace, and print the report on stderr."""
    program = _python_arguments(options)
    try:
        opening.settings()  # A wrong setting is an error before the old profile is gone.
        limit_setting.in_bytes()
    except ValueError as error:
        raise StardialError(error) from error
    with _new_profile(options.output) as name:
        path = Path(name).absolute()
        status = _execute(program, path, options.repeat)
        with optional_stderr():  # From here on, the exit status is the program's.
            try:
                report = profiling.Profile(load_contents(path)).report()
                terminal.show(sections.of_report(report), sys.stderr)
                print(f"\nThe profile is in {printable(name)}.", file=sys.stderr)
            except StardialError as error:
                complain(error)
    return status


def _python_arguments(options: argparse.Namespace) -> list[str]:
    if options.module:
        return ["-m", *options.module, *options.script]
    script = after_dashes(options.script)
    if not script:
        raise StardialError("run needs a SCRIPT, or -m MODULE")
    if script[0] != "-" and not os.path.exists(script[0]):
        raise StardialError(f"{script[0]}: No such file or directory")
    return ["--", *script]


@contextlib.contextmanager
def _new_profile(given: str | None) -> Iterator[str]:
    """Start an empty profile, keep other runs out of it, and yield its name.

    If the default profile is in use, the first free one of run-2.stardial and so on is taken.
    """
    numbered = (f"run-{number}.stardial" for number in itertools.count(2))
    for name in itertools.chain([_DEFAULT_PROFILE], numbered) if given is None else [given]:
        with exclusive_use(Path(name)) as is_ours:
            if is_ours and not executions.live_writers(Path(name)):
                with database.replacing(Path(name).absolute()):
                    pass
                yield name
                return
    raise StardialError(f"{given}: another program is recording into it; choose another with -o")


def _execute(program: list[str], path: Path, repeat: int) -> int:
    """Execute the program `repeat` times, or until it fails or is stopped. Return its status."""
    variables = _environment(path)
    rewind_input = _input_rewinder() if repeat > 1 else lambda: None
    for _ in range(repeat):
        rewind_input()
        executions.begin(path)
        before = other_programs.cpu_time()
        speed = SpeedProbe()
        meanwhile = speed.measure if repeat > 1 and sys.platform == "linux" else None
        ending = supervise([sys.executable, *program], variables, meanwhile)
        after = other_programs.cpu_time()
        others_cpu = None if before is None or after is None else max(0, after - before)
        _wait_for_children(path)
        try:
            executions.end(path, *ending, others_cpu, speed.loop_time)
        except StardialError as error:
            complain(error)
            break
        if ending.status or ending.signal:
            break
    return ending.status


def _environment(path: Path) -> dict[str, str]:
    search_path = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    return {
        **os.environ,
        **environment.absolute_path_variables(),
        # A setting loses the spaces at its end, unless a separator follows them.
        "STARDIAL_TRACE": f"{path}{os.sep if str(path)[-1].isspace() else ''}",
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        at_startup.LAUNCHER_VARIABLE: str(os.getpid()),
    }


def _input_rewinder() -> Callable[[], object]:
    """Return a function that lets the next execution read the same input, if that is a file."""
    with contextlib.suppress(OSError):
        mode = os.fstat(0).st_mode
        if stat.S_ISREG(mode):
            start = os.lseek(0, 0, os.SEEK_CUR)
            return lambda: os.lseek(0, start, os.SEEK_SET)
        if stat.S_ISFIFO(mode) and sys.platform != "win32":
            pipe = select.poll()
            pipe.register(0)
            if any(events & select.POLLIN for _, events in pipe.poll(0)):
                complain("piped input can be read only once; use < FILE to give it to each repeat")
    return lambda: None


def _wait_for_children(path: Path) -> None:
    """Give helper processes a moment to follow the program. Like Python, wait for no others."""
    deadline = time.monotonic() + _CHILDREN_GRACE
    while (pids := executions.live_writers(path)) and time.monotonic() < deadline:
        time.sleep(0.02)
    if pids:
        listed = ", ".join(map(str, pids))
        complain(f"the program has ended, but its children are still recording (pid {listed})")
