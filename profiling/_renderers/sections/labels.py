"""Short names for kernels and source lines, which have to fit in a table."""

import os
import re

# PyTorch, Thrust and CUTLASS run many different operations through a few kernel templates.
_IS_WRAPPER = re.compile(r"\w*(elementwise|reduce|multi_tensor_apply)_kernel\w*|Kernel\d?")
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*\b(?!::)")
_BOILERPLATE = re.compile(
    r"gpu_kernel\w*|TensorIterator\w*|TensorList\w*|ReduceOp|func_wrapper_t|(A|B)?(Un|Bin)aryFunctor"
    r"|anonymous|namespace|operator|lambda|array|Array|const|unsigned|signed|void|bool|char|short"
    r"|int|long|float|double|complex|Half|BFloat16|true|false"
)


def kernel_label(name: str, function: str) -> str:
    """Return a kernel's short name. That of a generic kernel is followed by its operation."""
    if _IS_WRAPPER.fullmatch(function):
        arguments = name.partition(f"{function}<")[2]
        for word in _IDENTIFIER.findall(arguments):
            if not _BOILERPLATE.fullmatch(word):
                return f"{word} ({function})"
    return function


def line_label(file: str | None, line: int | None, function: str | None = None) -> str:
    """Return "train.py:41". An imported trace may have only an operator's name, as `function`."""
    return f"{os.path.basename(file)}:{line}" if file else function or ""
