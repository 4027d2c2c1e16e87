"""Queries one GPU through NVML. Every failure is a `ProbeUnavailable` that names the call."""

import contextlib
from typing import Any

from stardial.profiling._base.errors import ProbeUnavailable

_NOT_SUPPORTED = 3
_ADVICE_BY_STATUS = {
    _NOT_SUPPORTED: "this GPU, or its vGPU, MIG or WSL driver, does not report it",
    4: "run as a user who may query the GPU",
    6: "check that `nvidia-smi -L` lists the UUID of this GPU or MIG instance",
    9: "load the NVIDIA driver",
    12: "install the driver's libnvidia-ml, or give the container the 'utility' capability",
    13: "upgrade the NVIDIA driver",
    18: "reboot, so that the driver and its library have the same version",
}
_DEFAULT_ADVICE = "check that nvidia-smi works"
_TX_BYTES, _RX_BYTES = 197, 198  # NVML_FI_DEV_PCIE_COUNT_*, which older bindings do not name
_UNSIGNED_INT = 1


class NvmlDevice:
    def __init__(self, uuid: str) -> None:
        """Find the GPU by its UUID, because NVML's numbering ignores CUDA_VISIBLE_DEVICES."""
        try:
            import pynvml
        except ImportError:
            raise ProbeUnavailable("nvidia-ml-py is missing; install it with pip") from None
        self._nvml = pynvml
        self._call("nvmlInit")
        self._is_open = True
        try:
            self._instance = self._card = self._call("nvmlDeviceGetHandleByUUID", uuid)
            if uuid.startswith("MIG-"):
                self._card = self.ask_instance("DeviceHandleFromMigDeviceHandle")
        except ProbeUnavailable:
            self.close()
            raise

    def ask(self, what: str, *args: Any) -> Any:
        """Call `nvmlDeviceGet<what>` for the whole card, which MIG instances share."""
        return self._call(f"nvmlDeviceGet{what}", self._card, *args)

    def ask_instance(self, what: str, *args: Any) -> Any:
        """Call `nvmlDeviceGet<what>` for the MIG instance, or for the card if it is not divided."""
        return self._call(f"nvmlDeviceGet{what}", self._instance, *args)

    def allocated_memory(self) -> int:
        """Return the bytes that all processes have allocated, without the driver's reserve."""
        return int(self.ask_instance("MemoryInfo", self._nvml.nvmlMemory_v2).used)

    def driver_version(self) -> str:
        return str(self._call("nvmlSystemGetDriverVersion"))

    def pcie_counters(self) -> tuple[int, int] | None:
        """Return the bytes sent and received, modulo 2**32, or `None` if there are no counters."""
        fields = self.ask("FieldValues", [_TX_BYTES, _RX_BYTES])
        if any(field.nvmlReturn for field in fields):
            return None
        tx, rx = (f.value.uiVal if f.valueType == _UNSIGNED_INT else f.value.ullVal for f in fields)
        return tx, rx

    def close(self) -> None:
        """Let go of NVML, which counts its users. Closing again does nothing."""
        if self._is_open:
            self._is_open = False
            with contextlib.suppress(ProbeUnavailable):  # the figures have already been read
                self._call("nvmlShutdown")

    def _call(self, name: str, *args: Any) -> Any:
        try:
            return getattr(self._nvml, name)(*args)
        except self._nvml.NVMLError as error:
            advice = _ADVICE_BY_STATUS.get(getattr(error, "value", 0), _DEFAULT_ADVICE)
            raise ProbeUnavailable(f"{name} answers '{error}'; {advice}") from error
