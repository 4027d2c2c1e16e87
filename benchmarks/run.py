"""Runs every speed target for `make bench`, and prints its ratio to a peer as Markdown."""

import argparse
import importlib
import json
import platform
from pathlib import Path

from rounds import Target

from stardial._core import graph
from stardial.profiling._base import machine
from stardial.profiling._probes.devices import gpus

GROUPS = (
    "overhead", "tracing", "granularity", "replay", "factorisation", "placement", "gpu_tasks",
    "gpu_replay", "data_model",
)  # fmt: skip
HEADER = "Work", "Stardial", "Peer", "Its figure", "Ratio (range)", "At most", ""


def plot(targets, path):
    import matplotlib.pyplot as plt

    measured = [target for target in targets if target.ours][::-1]
    figure, axes = plt.subplots(figsize=(10, 0.32 * len(measured) + 1), layout="constrained")
    for row, target in enumerate(measured):
        ratios = [a / b / target.limit for a, b in zip(target.ours, target.theirs, strict=True)]
        met = target.ratio <= target.limit
        style = {"color": "#0072B2" if met else "#D55E00"}
        axes.plot([min(ratios), max(ratios)], [row, row], **style)
        axes.plot(target.ratio / target.limit, row, "o" if met else "X", **style)
    axes.set_yticks(range(len(measured)), [f"{t.work} / {t.peer}" for t in measured])
    axes.set(xscale="log", xlabel="time, as a multiple of what the target allows")
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--save", type=Path, help="add the figures to this file of JSON lines")
    parser.add_argument("--load", type=Path, help="show those, and measure nothing")
    parser.add_argument("--plot", type=Path, help="draw them in this picture")
    options = parser.parse_args()

    if options.load:
        found = (Target(*json.loads(line)) for line in options.load.read_text().splitlines())
    else:
        gpu_names = [gpus.identify(n).name for n in range(gpus.count().gpus)]
        build = "pure Python" if graph.__file__.endswith(".py") else "compiled"
        print(
            f"{machine.core_count()} cores of {machine.processor()}", *gpu_names, sep=", ", end="; "
        )
        print(f"Python {platform.python_version()}{'' if machine.has_gil() else 't'}, {build}\n")
        modules = map(importlib.import_module, options.groups or GROUPS)
        found = (target for module in modules for target in module.targets(options.rounds))

    print("|", " | ".join(HEADER), "|\n|---|--:|---|--:|--:|--:|---|")
    targets = []
    for target in found:
        targets.append(target)
        print("|", " | ".join(target.cells()), "|", flush=True)
        if options.save:
            with options.save.open("a") as file:
                print(json.dumps(target), file=file)
    if options.plot:
        plot(targets, options.plot)


if __name__ == "__main__":
    main()
