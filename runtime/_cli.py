"""The `stardial` command. A bad file or argument is one line on stderr, and status 2."""

import argparse
import contextlib
import io
import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.live import Live

from stardial import profiling
from stardial.profiling import _database
from stardial.profiling._errors import StardialError
from stardial.profiling._reports import diff, export, predict, sections, terminal
from stardial.profiling._reports.words import printable

_DEFAULT_PROFILE = "run.stardial"
_WATCH_EVERY = 1.0  # seconds


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.command(options) or 0
        sys.stdout.flush()
    except StardialError as error:
        _complain(error)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("stardial", description="Where did the time go?")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Callable[..., Any], *, reads: bool, prints: bool) -> Any:
        sub = commands.add_parser(
            function.__name__.lstrip("_"),
            help=function.__doc__,
            description=function.__doc__,
            allow_abbrev=False,
        )
        sub.set_defaults(command=function)
        if reads:
            sub.add_argument("profile", metavar="PROFILE")
            sub.add_argument("--run", type=int, metavar="N", help="only this run of the profile")
        if prints:
            sub.add_argument("--json", action="store_true", help="print JSON instead of text")
        return sub

    run = command(_run, reads=False, prints=False)
    run.usage = "stardial run [-o PROFILE] (SCRIPT | -m MODULE) [ARGS]"
    run.add_argument(
        "-o", "--output", metavar="PROFILE", default=_DEFAULT_PROFILE, help="default: %(default)s"
    )
    run.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="a module, as for python -m"
    )
    run.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="and its arguments")

    report = command(_report, reads=True, prints=True)
    report.add_argument("--watch", action="store_true", help="follow a program until it finishes")

    guess = command(_predict, reads=True, prints=True)
    for flag in ("--ncpu", "--ncuda"):
        guess.add_argument(flag, type=_at_least_zero(int), metavar="N", help="default: as recorded")

    compare = command(_diff, reads=False, prints=True)
    compare.add_argument("before", metavar="BEFORE")
    compare.add_argument("after", metavar="AFTER")
    compare.add_argument(
        "--fail-above",
        type=_at_least_zero(float),
        metavar="PERCENT",
        help="exit with status 1 if the makespan grew by more than this",
    )

    write = command(_export, reads=True, prints=False)
    write.add_argument("-o", "--output", metavar="OUT", type=Path, required=True)
    return parser


def _at_least_zero(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text.removesuffix("%") if kind is float else text)
        if not 0 <= value < math.inf:
            raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
        return value

    return number


def _run(options: argparse.Namespace) -> int:
    """Run a Python program with a trace, and print the report on stderr."""
    script = options.script[1:] if options.script[:1] == ["--"] else options.script
    if options.module:
        program = ["-m", *options.module, *options.script]
    elif not script:
        raise StardialError("run needs a SCRIPT, or -m MODULE")
    elif not os.path.exists(script[0]):
        raise StardialError(f"{script[0]}: No such file or directory")
    else:
        program = ["--", *script]
    path = Path(options.output).absolute()
    _database.start_afresh(path)

    environment = os.environ | {"STARDIAL_TRACE": str(path)}
    with subprocess.Popen([sys.executable, *program], env=environment, close_fds=False) as child:
        # Ctrl-C reaches the program from the terminal; a SIGTERM for this process is passed on.
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        terminate = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        status = child.wait()
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
    try:
        terminal.show(sections.of_report(profiling.load(path).report()), sys.stderr)
        print(f"\nThe profile is in {printable(options.output)}.", file=sys.stderr)
    except StardialError as error:  # the program's status still stands
        _complain(error)
    return status if status >= 0 else 128 - status


def _report(options: argparse.Namespace) -> None:
    """Say where the time went."""
    if options.watch:
        _watch(options)
    else:
        _print(_load(options).report(), sections.of_report, options)


def _watch(options: argparse.Namespace) -> None:
    on_screen = sys.stdout.isatty() and not options.json
    live = Live(transient=True, auto_refresh=False)
    with live if on_screen else contextlib.nullcontext():
        while True:
            began = time.monotonic()
            report = _load(options).report()
            if report["runs"] and not any(map(_is_running, report["runs"])):
                break
            if on_screen:
                live.update(terminal.render(sections.of_report(report)), refresh=True)
            else:
                _print(report, sections.of_report, options)
            # However large the profile grows, the program keeps most of the machine.
            time.sleep(max(_WATCH_EVERY, 3 * (time.monotonic() - began)))
    _print(report, sections.of_report, options)


def _is_running(run: Mapping[str, Any]) -> bool:
    """A live run writes four times a second."""
    return not run["finished"] and time.time_ns() - run["written_unix_ns"] < 10e9


def _predict(options: argparse.Namespace) -> None:
    """Replay a profile on another set of workers."""
    prediction = predict.predict(_load(options)._runs, options.ncpu, options.ncuda)
    _print(prediction, predict.sections, options)


def _diff(options: argparse.Namespace) -> int:
    """Say what changed between two profiles."""
    reports = [profiling.load(path).report() for path in (options.before, options.after)]
    difference = diff.compare(*reports)
    _print(difference, diff.sections, options)
    if options.fail_above is None or not diff.is_slower(difference, options.fail_above):
        return 0
    _complain(f"the makespan grew by more than {options.fail_above:g}%")
    return 1


def _export(options: argparse.Namespace) -> None:
    """Write a profile as .html, .json (Trace Event format), .csv (tasks) or .dot (the graph)."""
    export.check_suffix(options.output)
    profile = _load(options)
    if options.output.exists() and options.output.samefile(options.profile):
        raise StardialError(f"{options.output}: that is the profile itself")
    export.export(profile._runs, options.output)


def _load(options: argparse.Namespace) -> profiling.Profile:
    return profiling.load(options.profile, run=options.run)


def _print(
    data: Mapping[str, Any],
    lay_out: Callable[[Mapping[str, Any]], Sequence[sections.Section]],
    options: argparse.Namespace,
) -> None:
    if options.json:  # under --watch, one report to a line
        print(json.dumps(data, indent=None if getattr(options, "watch", False) else 2))
    else:
        terminal.show(lay_out(data), sys.stdout)
    sys.stdout.flush()


def _complain(problem: object) -> None:
    print(f"stardial: {printable(str(problem))}", file=sys.stderr)
