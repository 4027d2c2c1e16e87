"""Predicts how long tasks and copies take, from measurements in this run and in earlier ones.

Tasks are modelled for each memory node: node 0 is all the CPU workers, and node n + 1 is GPU n.
`record_copy` may be called from any thread. All other methods are called under the graph's lock.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Final

from stardial._memory.coherence import missing_bytes
from stardial._memory.data import ON_HOST, Data
from stardial._scheduling.perfmodel import model_file
from stardial._scheduling.perfmodel.estimates import KEPT, Series, SizeModel
from stardial._scheduling.perfmodel.fingerprint import PLAIN_CALLABLE
from stardial._scheduling.perfmodel.model_file import Row
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._accounting.bus_account import HOST
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.locks import new_rlock
from stardial.profiling._format.texts import storable
from stardial.profiling._format.timing import TaskTiming
from stardial.profiling._probes.kernels.session import anyone_listening

_USUAL_BUS = 20_000.0, 0.1  # 20 us and 10 GB/s, until it has been measured
_MAX_FOOTPRINTS: Final = 20_000
_SHARE_DECAY: Final = 0.75  # the weight of the past when a task updates its GPU's share
_UP, _DOWN = "host to device", "device to host"


class Footprint:
    """A codelet with arguments of certain shapes, and its size model and series on each node."""

    def __init__(self, size_models: list[SizeModel], shapes: str, size: int) -> None:
        self.size_models = size_models
        self.series = [model.at(shapes, size) for model in size_models]
        self.size = size

    def time(self, node: int) -> float:
        """Return the measured time on a node, or a regression from other sizes, or `UNKNOWN`."""
        return self.size_models[node].predict(self.series[node])


class Models:
    def __init__(self, hardware: Sequence[str], accounts: Accounts, file: Path | None) -> None:
        """Create the models for the memory nodes that `hardware` names.

        Without a `file`, nothing is loaded or saved.
        """
        self.version = 0
        """Goes up when any estimate may have changed."""
        self.shares = [1.0] * len(hardware)
        """The fraction of each node's time that other processes leave to this one."""
        self._hardware = [storable(name) for name in hardware]
        self._accounts = accounts
        self._node_of_worker = [HOST] * len(accounts.cpus) + [*range(1, len(hardware))]
        self._file = file
        self._lock = new_rlock()  # a signal handler may submit
        self._size_models: dict[tuple[str, str, str], SizeModel] = {}
        self._footprints: dict[tuple[object, ...], Footprint] = {}
        self._lines: dict[tuple[int, int], tuple[float, float]] = {}
        try:
            rows = [] if file is None else model_file.read(file)
        except StardialError as error:
            rows, self._file = [], None
            accounts.warn_once.warn(f"performance models are not kept: {error}")
        for row in rows:
            if row.hardware in self._hardware:
                self._restore(row)
        for node in range(1, len(hardware)):
            self._fit(HOST, node)
            self._fit(node, HOST)

    def footprint_of(self, name: str, code: tuple[str, str], data: Collection[Data]) -> Footprint:
        """Return the entry of a task. `code` has the fingerprints of its CPU and CUDA bodies."""
        key = (name, code, *[each.interface.shape_key for each in data])
        footprint = self._footprints.get(key)
        if footprint is None:
            with self._lock:
                if len(self._footprints) >= _MAX_FOOTPRINTS:
                    self._forget()
                size_models = [
                    self._size_model(n, name, code[n != HOST]) for n in range(len(self._hardware))
                ]
                shapes = ", ".join([each.interface.shape_key for each in data])
                size = sum([each.nbytes for each in data])
                footprint = self._footprints[key] = Footprint(size_models, shapes, size)
        return footprint

    def record_task(self, footprint: Footprint, timing: TaskTiming) -> None:
        """Learn from a task that succeeded, unless a compiler or a profiler slowed it down."""
        node = self._node_of_worker[timing.worker]
        compiled = self._accounts.workers[timing.worker].compiled_at >= timing.pop
        if compiled or (node and anyone_listening()):
            return
        duration = timing.end - timing.start
        preempted = timing.preempted if timing.preempted > 0 else 0
        if preempted or self.shares[node] < 0.999:
            share = 1 - preempted / max(1, duration)
            smoothed = _SHARE_DECAY * self.shares[node] + (1 - _SHARE_DECAY) * share
            self.shares[node] = max(0.01, smoothed)
            self.version += 1
        series = footprint.series[node]
        series.flops = timing.flops
        if footprint.size_models[node].add(series, duration - preempted):
            self.version += 1

    def record_copy(self, src: int, dst: int, nbytes: int, time: int) -> None:
        size = 1 << (nbytes.bit_length() - 1)  # a series for each power of two
        with self._lock:
            model = self._bus(src, dst)
            if model.add(model.at(f"{size} bytes", size), time * size // nbytes):
                self._fit(src, dst)

    def transfer_time(self, data: Data, node: int) -> float:
        """Predict the time to copy the data to a node from where it is now."""
        if data.by_regions and self._lines:
            lacking = missing_bytes(data, 1 << node)
            # Bytes that the host lacks are assumed to be on the first GPU.
            ends = (1, HOST) if node == HOST else (HOST, node)
            return self._copy_time(ends[0], ends[1], lacking) if lacking else 0.0
        valid, nbytes = data.valid, data.nbytes
        if not valid or valid >> node & 1:
            return 0.0
        time = 0.0 if valid & ON_HOST else self._copy_time(valid.bit_length() - 1, HOST, nbytes)
        return time if node == HOST else time + self._copy_time(HOST, node, nbytes)

    def save(self) -> None:
        """Add this run's measurements to the file. Only the first call does anything."""
        rows = [
            Row(hardware, name, code, shapes, s.size, s.flops, s.count - s.saved, _unsaved(s))
            for (hardware, name, code), model in self._size_models.items()
            for shapes, s in model.series.items()
            if s.count > s.saved and code not in PLAIN_CALLABLE
        ]
        if rows and self._file is not None:
            file, self._file = self._file, None
            try:
                model_file.add(file, rows)
            except StardialError as error:
                self._accounts.warn_once.warn(f"performance models are not kept: {error}")

    def _copy_time(self, src: int, dst: int, nbytes: int) -> float:
        latency, per_byte = self._lines[src, dst]
        return latency + per_byte * nbytes * self._accounts.buses[src, dst].ngpus

    def _size_model(self, node: int, name: str, code: str) -> SizeModel:
        key = self._hardware[node], storable(name), code
        if key not in self._size_models:
            self._size_models[key] = SizeModel()
        return self._size_models[key]

    def _bus(self, src: int, dst: int) -> SizeModel:
        return self._size_model(src or dst, _DOWN if src else _UP, "")

    def _fit(self, src: int, dst: int) -> None:
        self._lines[src, dst] = self._bus(src, dst).line() or _USUAL_BUS

    def _restore(self, row: Row) -> None:
        model = self._size_models.setdefault((row.hardware, row.name, row.code), SizeModel())
        series = model.at(row.shapes, row.size)
        series.samples, series.flops = row.samples, row.flops
        series.count = series.saved = row.times
        series.renew()
        if series.count > 1:
            model.include(series)

    def _forget(self) -> None:
        """Empty the cache of footprints, and drop the series with fewer than two samples."""
        self._footprints = {}
        for model in self._size_models.values():
            model.series = {shapes: s for shapes, s in model.series.items() if s.count > 1}
        self._size_models = {key: model for key, model in self._size_models.items() if model.series}


def _unsaved(series: Series) -> list[int]:
    """Return the latest of the samples that are not in the file yet. There must be some."""
    return series.samples[-min(KEPT, series.count - series.saved) :]
