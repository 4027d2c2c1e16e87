"""Asks NVML whether another process is on a GPU."""

from stardial.profiling._errors import ProbeUnavailable

_CURE = "set STARDIAL_PREEMPTION=on to watch regardless"


class Neighbours:
    """For a card on which this process already has a context."""

    def __init__(self, uuid: str) -> None:
        try:
            import pynvml
        except ImportError:
            raise ProbeUnavailable(
                f"nvidia-ml-py is needed to notice other processes; install it, or {_CURE}"
            ) from None
        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            raise ProbeUnavailable(f"NVML did not start ({error}); {_CURE}") from error
        self._uuid = uuid  # not an index: NVML ignores CUDA_VISIBLE_DEVICES

    def present(self) -> bool:
        nvml = self._nvml
        try:
            card = nvml.nvmlDeviceGetHandleByUUID(self._uuid)
            compute = nvml.nvmlDeviceGetComputeRunningProcesses(card)
            graphics = nvml.nvmlDeviceGetGraphicsRunningProcesses(card)
        except nvml.NVMLError as error:
            raise ProbeUnavailable(f"NVML cannot list processes ({error}); {_CURE}") from error
        if not compute:
            raise ProbeUnavailable(f"NVML hides processes here, this one included; {_CURE}")
        # In a container the pids are the host's, or all alike. So count entries: one is ours.
        return len(compute) > 1 or any(other.pid != compute[0].pid for other in graphics)

    def close(self) -> None:
        self._nvml.nvmlShutdown()
