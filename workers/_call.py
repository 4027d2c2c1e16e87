"""The part of a submission that a worker uses.

It is a base class and not a protocol, because compiled code then reads its fields directly.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stardial.workers._device import CudaBody


class Call:
    """What a worker is asked to run. The runtime's `Submission` sets the fields."""

    __slots__ = ("args", "body", "context", "cuda", "flops", "kwargs", "loop")

    body: Callable[..., Any]
    args: Sequence[Any]
    """The positional arguments, with host views in the places of handles."""
    kwargs: Mapping[str, Any]
    flops: Callable[..., float] | None
    cuda: CudaBody | None
    context: Any
    """The submitter's context variables. A body runs in a copy."""
    loop: Callable[[Any], None] | None
    """If set, it is not a task: a CPU worker calls this with its account, to join a replay."""

    def call(self, body: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Call a body with `args` and the keywords, in a copy of the submitter's context."""
        context = self.context.copy()
        if self.kwargs:
            return context.run(body, *args, **self.kwargs)
        count = len(args)
        if count == 0:  # `*` would build a list and a tuple
            return context.run(body)
        if count == 1:
            return context.run(body, args[0])
        return context.run(body, *args)
