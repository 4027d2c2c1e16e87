"""Owns the driver's graphs, checks what they contain, and builds larger ones from them."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from stardial.profiling._probes.devices.driver import check, cu, current
from stardial.workers._graphs import NotCapturable

_NODE = cu.CUgraphNodeType
_HARMLESS = _NODE.CU_GRAPH_NODE_TYPE_KERNEL, _NODE.CU_GRAPH_NODE_TYPE_EMPTY
_DEVICE = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
COPIES = "it copies between the host and the GPU"


class Owned:
    """An object of the driver that is destroyed with this one. That waits for no launch."""

    def __init__(self, handle: Any, destroy: Callable[[Any], object]) -> None:
        self.handle = handle
        weakref.finalize(self, destroy, handle).atexit = False


def count_nodes(graph: Owned) -> int:
    """Return the number of nodes, or raise `NotCapturable` if one would not be safe to repeat."""
    count: int = check(cu.cuGraphGetNodes(graph.handle, 0))[1]
    for node in check(cu.cuGraphGetNodes(graph.handle, count))[0] if count else ():
        kind = check(cu.cuGraphNodeGetType(node))
        if kind == _NODE.CU_GRAPH_NODE_TYPE_MEMCPY:
            copy = check(cu.cuGraphMemcpyNodeGetParams(node))
            ends = (copy.srcMemoryType, copy.srcDevice), (copy.dstMemoryType, copy.dstDevice)
            if not all(_is_on_device(*end) for end in ends):
                raise NotCapturable(COPIES)
        elif kind not in _HARMLESS and kind != _NODE.CU_GRAPH_NODE_TYPE_MEMSET:
            name = kind.name.removeprefix("CU_GRAPH_NODE_TYPE_")
            raise NotCapturable(f"it queues an operation of the kind {name}")
    return count


def _is_on_device(kind: Any, address: Any) -> bool:
    if kind == cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED:
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        unknown, kind = cu.cuPointerGetAttribute(attribute, address)
        return not unknown and int(kind) == _DEVICE
    return bool(kind == _DEVICE)


class Executable:
    """Some graphs in a chain, which a call queues on a stream."""

    def __init__(self, graphs: Sequence[Owned], stream: Any, timed: bool) -> None:
        self._stream = stream
        self._context = check(cu.cuCtxGetCurrent())
        self._events = [
            Owned(check(cu.cuEventCreate(0)), cu.cuEventDestroy) for _ in range(2 * timed)
        ]
        steps = [(cu.cuGraphAddChildGraphNode, graph) for graph in graphs]
        if timed:
            start, end = ((cu.cuGraphAddEventRecordNode, event) for event in self._events)
            steps = [start, *steps, end]
        whole, last = Owned(check(cu.cuGraphCreate(0)), cu.cuGraphDestroy), list[Any]()
        for add, what in steps:
            last = [check(add(whole.handle, last, len(last), what.handle))]
        self._graph = Owned(check(cu.cuGraphInstantiate(whole.handle, 0)), cu.cuGraphExecDestroy)

    def __call__(self, call: Callable[..., Any] = operator.call) -> None:
        check(call(cu.cuGraphLaunch, self._graph.handle, self._stream))

    def duration(self) -> int:
        """Return the nanoseconds of a timed graph's last launch, or 0 if it has not ended."""
        with current(self._context):
            failed, milliseconds = cu.cuEventElapsedTime(*(each.handle for each in self._events))
        return 0 if failed else round(milliseconds * 1e6)
