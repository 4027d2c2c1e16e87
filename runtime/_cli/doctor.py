"""`stardial doctor` finds out what this machine can measure, by trying each probe.

The checks run in a child process, so that a crash or a hang is reported like any other failure.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from stardial._cli import probe_checks
from stardial._cli.arguments import command
from stardial._cli.output import show
from stardial.profiling._base import machine
from stardial.profiling._base.text import count
from stardial.profiling._renderers.sections.layout import Section, table

_TIMEOUT = 120  # seconds
_ADVICE = "check that the driver and the CUDA libraries have the same major version"
_LIBRARIES = (
    *("numpy", "numba", "numba-cuda", "cuda-bindings", "cuda-core", "nvidia-cuda-nvrtc"),
    *("nvidia-ml-py", "nvidia-cuda-cupti", "cupy-cuda13x", "nvtx"),
)


def declare(commands: Any) -> None:
    command(commands, _doctor, prints=True)


def _doctor(options: argparse.Namespace) -> None:
    """Check which probes work on this machine, and explain any that do not."""
    show(_examine(), _sections, options)


def _examine() -> dict[str, Any]:
    """Run all the checks. After one that crashes or hangs, a new child goes on with the next."""
    description = machine.describe([])
    found = {key: description[key] for key in ("system", "cores", "python", "stardial")}
    found |= {"driver": None, "cuda": None, "gpus": [], "unavailable": {}}
    found |= {"libraries": {name: machine.version(name) for name in _LIBRARIES}, "probes": []}
    done = 0
    while done < probe_checks.count(found["gpus"]):
        lines, ending = _run_checks_from(done)
        for line in lines:
            found |= line.pop("machine", {})
            found["probes"] += [line] if line else []
        if ending:
            # The child announces each check before it starts, so the last one announced failed.
            if len(found["probes"]) == done:
                found["unavailable"]["gpus"] = f"asking the driver {ending}; check nvidia-smi"
                break
            found["probes"][-1].setdefault("works", False)
            found["probes"][-1].setdefault("detail", f"the check {ending}; {_ADVICE}")
        # A check's result replaces its announcement.
        found["probes"] = list({(p["name"], p["device"]): p for p in found["probes"]}.values())
        done = len(found["probes"])
    return found


def _run_checks_from(first: int) -> tuple[list[dict[str, Any]], str | None]:
    """Run the checks from number `first`. Returns their output, and how the child failed if so."""
    words = [sys.executable, "-c", f"import {probe_checks.__name__} as t; t.main({first})"]
    try:
        child = subprocess.run(words, capture_output=True, timeout=_TIMEOUT)
        output = child.stdout
        ending = f"crashed with status {child.returncode}" if child.returncode else None
    except subprocess.TimeoutExpired as expired:
        output, ending = expired.stdout or b"", f"did not end within {_TIMEOUT} s"
    ours = (line for line in output.splitlines() if line.startswith(probe_checks.PREFIX.encode()))
    return [json.loads(line[len(probe_checks.PREFIX) :]) for line in ours], ending


def _sections(found: Mapping[str, Any]) -> list[Section]:
    reasons = found["unavailable"]
    lines = [
        f"Stardial {found['stardial'] or '(not installed)'} on Python {found['python']}, "
        f"{found['system']}, with {count(found['cores'], 'core')}.",
        *(f"CUDA {n}: {gpu['name']}, {gpu['uuid']}." for n, gpu in enumerate(found["gpus"])),
    ]
    if "gpus" in reasons:
        lines.append(f"No GPU: {reasons['gpus']}.")
    if found["cuda"]:
        lines.append(f"Driver {found['driver'] or '(version unknown)'}, for CUDA {found['cuda']}.")
    libraries = [(name, version or "not installed") for name, version in found["libraries"].items()]
    probes = [
        (p["name"], p["device"] or "", "yes" if p["works"] else "no", p["detail"])
        for p in found["probes"]
    ]
    return [
        Section("This machine", lines),
        *table("Libraries", ("library", "version"), libraries, (0, 1)),
        Section(
            "Probes", (), ("probe", "on", "works", "what it saw, or why not"), probes, range(4)
        ),
    ]
