"""Turns a call of a Numba function into something that the native loop can make.

The arguments are unboxed once, into a record that also holds the compiled function's address. A
*trampoline* with a fixed C signature unpacks the record and makes the call. It depends only on the
types, so bodies share it, and they are called by address and never compiled twice.

An exception leaves Numba's code as a status and a pointer. The trampoline hands both to the loop,
and `raise_from` later returns them from another compiled function, which raises the exception just
as a direct call would have.
"""

import functools
import inspect
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_HEADER = 16  # bytes before the arguments in a record, of which the first 8 are the address


class NotNative(Exception):
    """Says why a call cannot be made without the GIL."""


class NativeCall:
    """The loop calls the address `function` with the address `arguments`, while this is alive."""

    def __init__(self, body: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Compile a `numba.njit` function for these arguments, or raise `NotNative`."""
        try:
            values = _by_position(body, args, kwargs)
            compiled, address = _compile(body, tuple(map(numba.typeof, values)))
            record_type = types.Tuple(compiled.signature.args)
            trampoline = _trampoline(record_type, compiled.signature.return_type)
            record = _recorder(record_type)(address, values)
        except Exception as error:
            raise NotNative(f"Numba cannot compile this call: {_cause(error)}") from error
        self.function: int = trampoline.address
        self.arguments: int = record.data
        self._referred_to = compiled, record, values


def raise_from(status: int, exception: int) -> None:
    """Raise the exception for which a native call returned this status."""
    _return_status(status, exception)


@functools.cache
def drainer(ufunc: Any) -> Any:
    """Return a function that folds one array into another, and refills it with the identity."""

    def drain(target: Any, source: Any, identity: Any) -> None:
        for index in np.ndindex(target.shape):
            target[index] = ufunc(target[index], source[index])
            source[index] = identity

    return numba.njit(nogil=True)(drain)


def _by_position(body: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    bound = _signature_of(body.py_func).bind(*args, **kwargs)
    bound.apply_defaults()
    return tuple(bound.arguments.values())


_signature_of = functools.lru_cache(64)(inspect.signature)


@functools.lru_cache(64)
def _compile(body: Any, argument_types: tuple[Any, ...]) -> tuple[Any, int]:
    """Return the overload that a direct call would use, and its address."""
    if body.py_func.__code__.co_flags & inspect.CO_VARARGS:
        argument_types = (*argument_types[:-1], *argument_types[-1])
    signature = cpu_target.typing_context.resolve_function_type(
        types.Dispatcher(body), argument_types, {}
    )
    if signature is None:
        raise TypeError(f"none of its signatures takes ({', '.join(map(str, argument_types))})")
    compiled = body.overloads[tuple(signature.args)]
    return compiled, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _cause(error: Exception) -> str:
    """Return the first line that says what is wrong. Numba colours it if colorama is installed."""
    from rich.text import Text

    lines = map(str.strip, Text.from_ansi(str(error)).plain.splitlines())
    return next((line for line in lines if line and not line.startswith("Failed in ")), "")


def _arguments_in(context: Any, builder: Any, address: Any, record_type: Any) -> Any:
    start = builder.add(address, address.type(_HEADER))
    return builder.inttoptr(start, context.get_value_type(record_type).as_pointer())


@functools.cache
def _trampoline(record_type: Any, result_type: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        record, exception = args
        convention, argument_types = context.call_conv, tuple(record_type)
        function_type = convention.get_function_type(result_type, argument_types)
        function = builder.load(builder.inttoptr(record, function_type.as_pointer().as_pointer()))
        arguments = builder.load(_arguments_in(context, builder, record, record_type))
        values = cgutils.unpack_tuple(builder, arguments, len(argument_types))
        status, result = convention.call_function(
            builder, function, result_type, argument_types, values
        )
        with builder.if_then(status.is_ok):
            context.nrt.decref(builder, result_type, result)
        pointer = status.excinfoptr
        builder.store(pointer, builder.inttoptr(exception, pointer.type.as_pointer()))
        return builder.select(status.is_ok, status.code.type(0), status.code)

    signature = types.int32(types.intp, types.intp)
    invoke = intrinsic(lambda _, record, exception: (signature, generate))
    return numba.cfunc(signature)(lambda record, exception: invoke(record, exception))


@functools.cache
def _recorder(record_type: Any) -> Any:
    """Return a function that makes a record. Numba's own destructor lets go of its arguments."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, values = args
        size = _HEADER + context.get_abi_sizeof(context.get_value_type(record_type))
        destructor = _destructor(context, builder.module, record_type)
        record = context.nrt.meminfo_alloc_dtor(builder, address.type(size), destructor)
        start = builder.ptrtoint(context.nrt.meminfo_data(builder, record), address.type)
        converted = context.cast(builder, values, signature.args[1], record_type)
        context.nrt.incref(builder, record_type, converted)
        builder.store(address, builder.inttoptr(start, address.type.as_pointer()))
        builder.store(converted, _arguments_in(context, builder, start, record_type))
        return record

    result = types.MemInfoPointer(types.voidptr)
    make = intrinsic(lambda _, address, values: (result(types.intp, values), generate))
    return numba.njit(lambda address, values: make(address, values))


def _destructor(context: Any, module: Any, record_type: Any) -> Any:
    parameters = cgutils.voidptr_t, cgutils.intp_t, cgutils.voidptr_t
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), "release_record")
    function.linkage = "internal"
    builder = ir.IRBuilder(function.append_basic_block())
    start = builder.ptrtoint(function.args[0], cgutils.intp_t)
    arguments = builder.load(_arguments_in(context, builder, start, record_type))
    context.nrt.decref(builder, record_type, arguments)
    builder.ret_void()
    return function


def _generate_return(context: Any, builder: Any, _: Any, args: Any) -> Any:
    code, exception = args
    function_type = context.call_conv.get_function_type(types.none, ())
    pointer = builder.inttoptr(exception, function_type.args[1].pointee)
    with builder.if_then(cgutils.true_bit):
        status = SimpleNamespace(code=code, excinfoptr=pointer)
        context.call_conv.return_status_propagate(builder, status)
    return context.get_dummy_value()


_propagate = intrinsic(
    lambda _, code, exception: (types.none(types.int32, types.intp), _generate_return)
)
_return_status = numba.njit(lambda code, exception: _propagate(code, exception))
