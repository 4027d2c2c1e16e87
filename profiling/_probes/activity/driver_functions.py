"""Chooses the driver functions whose calls are recorded.

Recording every call would slow a launch-bound program by half. These are the ones that put work on
a GPU or that can block. CUPTI is asked for the names, so functions of newer drivers are included.
"""

import ctypes
import re

from stardial.profiling._format import activity
from stardial.profiling._probes import _native, cupti
from stardial.profiling._probes.cupti.subscription import DRIVER_DOMAIN

_KINDS = {
    activity.LAUNCH_CALL: r"Launch(Cooperative)?Kernel\w*|GraphLaunch",
    activity.MEMSET_CALL: r"Memset\w+",
    activity.COPY_CALL: r"Memcpy\w*",
    activity.SYNC_CALL: r"(Ctx|Stream|Event)Synchronize",
    activity.ALLOCATE_CALL: r"Mem(Alloc\w*|HostAlloc|HostRegister|Create|Map|SetAccess)",
    activity.FREE_CALL: r"Mem(Free\w*|HostUnregister|Release|Unmap)",
    activity.LOAD_CALL: r"(Module|Library)Load\w*|Link(Add\w+|Complete)|GraphInstantiate\w*"
    r"|LibraryGetModule|KernelGetFunction|ModuleGetFunction",
    activity.START_CALL: r"Init|CtxCreate|DevicePrimaryCtxRetain",
}
_VARIANT = re.compile(r"(_v\d)?(_pt(sz|ds))?$")
_UPLOADS = re.compile(r"cuMemcpy(Async)?(_pt..)?|cuMemcpyHtoD(Async)?_v2\w*")


def recorded() -> tuple[dict[int, str], dict[int, int]]:
    """Return the chosen functions' names and their flags for the native callback, by id."""
    names, flags = {}, {}
    get_name, found = cupti.load().cuptiGetCallbackName, ctypes.c_char_p()
    patterns = {kind: re.compile(f"cu(?:{pattern})") for kind, pattern in _KINDS.items()}
    for function in range(1, _native.CALLBACK_IDS):
        if get_name(DRIVER_DOMAIN, function, ctypes.byref(found)) or not found.value:
            continue
        variant = found.value.decode()
        name = _VARIANT.sub("", variant)
        for kind, pattern in patterns.items():
            if pattern.fullmatch(name):
                names[function], flags[function] = name, kind + 1  # 0 means "not recorded".
                if kind == activity.LAUNCH_CALL:
                    flags[function] |= _native.LAUNCHES
                if _UPLOADS.fullmatch(variant):
                    flags[function] |= _native.COPIES_FROM_SECOND_ARGUMENT
    return names, flags
