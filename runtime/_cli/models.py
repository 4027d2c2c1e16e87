"""`stardial models` lists or clears the stored performance models."""

import argparse
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from stardial._cli.arguments import command
from stardial._cli.output import show
from stardial._scheduling.perfmodel import model_file
from stardial._scheduling.perfmodel.estimates import Series, SizeModel
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.text import count, duration, printable, rate
from stardial.profiling._renderers.sections.layout import Section, table


def declare(commands: Any) -> None:
    parser = command(commands, _models, prints=True)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="CODELET",
        help="the codelets to select (default: all, and the buses)",
    )
    parser.add_argument("--clear", action="store_true", help="delete the selected models")


def _models(options: argparse.Namespace) -> None:
    """List the performance models that schedulers have learnt, or clear them."""
    file = model_file.path()
    rows = [row for row in model_file.read(file) if not options.names or row.name in options.names]
    if unknown := set(options.names) - {row.name for row in rows}:
        raise StardialError(f"{file} has no model of {unknown.pop()!r}")
    if options.clear:
        if rows:
            model_file.remove(file, {row.name for row in rows})
        print(f"Cleared {count(len(rows), 'model')} from {printable(str(file))}.")
        return
    rows.sort(key=lambda row: (row.name, row.size, row.shapes, row.hardware))
    codelets = [_codelet(row) for row in rows if row.code]
    buses = _buses([row for row in rows if not row.code])
    show({"file": str(file), "codelets": codelets, "buses": buses}, _sections, options)


def _series(row: model_file.Row) -> Series:
    series = Series(row.size)
    series.samples = row.samples
    series.renew()
    return series


def _codelet(row: model_file.Row) -> dict[str, object]:
    names = {key: getattr(row, key) for key in ("name", "hardware", "code", "shapes")}
    return names | {"count": row.times, "time_ns": round(_series(row).estimate)}


def _buses(rows: list[model_file.Row]) -> list[dict[str, object]]:
    models = defaultdict[tuple[str, str], SizeModel](SizeModel)
    for row in rows:
        models[row.hardware, row.name].include(_series(row))
    buses: list[dict[str, object]] = []
    for (hardware, name), model in models.items():
        latency, per_byte = model.line() or (0, 0)
        buses.append(
            {
                "name": name,
                "hardware": hardware,
                "latency_ns": round(latency) or None,
                "bytes_per_second": 1e9 / per_byte if per_byte else None,
            }
        )
    return buses


def _sections(found: Mapping[str, Any]) -> list[Section]:
    codelets = [
        (
            c["name"],
            c["hardware"],
            c["shapes"],
            c["code"][:8],
            f"{c['count']:,}",
            duration(c["time_ns"]),
        )
        for c in found["codelets"]
    ]
    buses = [
        (b["name"], b["hardware"], duration(b["latency_ns"]), rate(b["bytes_per_second"]))
        for b in found["buses"]
    ]
    lines = [found["file"]]
    if not (codelets or buses):
        lines.append("There are none yet; dmda learns them.")
    notes = ["A bus needs copies of small and large sizes to show both figures."]
    return [
        Section("Performance models", lines),
        *table("Codelets", ("codelet", "on", "shapes", "code", "runs", "time"), codelets, range(4)),
        *table("Buses", ("bus", "of", "latency", "bandwidth"), buses, (0, 1), notes),
    ]
