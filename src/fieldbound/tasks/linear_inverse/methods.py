"""From the keys `method` and `method_command` to reconstructors."""

import pkgutil
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fieldbound.data.formats.registry import get_format_suffix, is_in_memory
from fieldbound.errors import InputError
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import Reconstructor
from fieldbound.tasks.linear_inverse.command import CommandMethod
from fieldbound.tasks.linear_inverse.deepinv_method import (
    call_deepinv_reconstructor,
    is_deepinv_reconstructor,
)
from fieldbound.tasks.linear_inverse.offset import call_with_offset
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.linear_inverse.problem import InverseProblem, MeasurementOrder
from fieldbound.tasks.linear_inverse.rearranged import RearrangedOperator
from fieldbound.tasks.linear_inverse.task import BUILTIN

FINISHED_IMAGE = (
    "a finished image can't be scored from its measurements, because it has seen all of them and "
    "none is left to test it: pass what made it, as method=module.function or method_command="
)


def resolve_methods(
    options: MethodOptions,
    problem: InverseProblem,
    operator: LinearOperator,
    arrays: Mapping[str, np.ndarray],
) -> dict[str, Reconstructor | None]:
    """Return the methods by distinct names. None is the built-in one.

    Each takes the operator's measurements, and passes them on in the user's layout.
    """
    named: list[tuple[str, Reconstructor | None]] = []
    for name, reference in _list_named_items(options.method):
        function = _resolve_function(reference)
        if is_deepinv_reconstructor(function):
            function = partial(call_deepinv_reconstructor, function)
        if function is not None:
            function = partial(_call_with_timeout, function, options.method_timeout, name)
        named.append((name, function))
    for name, command in _list_named_items(options.method_command):
        files, is_bart = problem.get_command_arrays(arrays), problem.uses_bart_files
        named.append((name, CommandMethod(command, files, is_bart, options.method_timeout)))
    order, methods = problem.get_measurement_order(arrays), {}
    for index, (name, function) in enumerate(named or [(BUILTIN, None)], start=1):
        if function is not None and order is not None:
            function = partial(_call_in_user_layout, function, order)
        if function is not None and problem.layout.offset is not None:
            function = partial(call_with_offset, function, problem.layout)
        if function is not None:
            function = problem.adapt_method(name, function)
        is_repeated = sum(name == other for other, _ in named) > 1
        methods[f"{name} #{index}" if is_repeated else name] = function
    return methods


def _list_named_items(items: Any) -> list[tuple[str, Any]]:
    if items is None:
        return []
    if isinstance(items, Mapping):
        return [(str(name), item) for name, item in items.items()]
    return [
        (_get_name(item), item) for item in (items if isinstance(items, list | tuple) else [items])
    ]


def _get_name(method: Any) -> str:
    if isinstance(method, partial):
        keywords = [
            f"{k}={v}" for k, v in method.keywords.items() if isinstance(v, int | float | str)
        ]
        return f"{_get_name(method.func)}({', '.join(keywords)})"
    if method is None or isinstance(method, str):
        return method or BUILTIN
    return getattr(method, "__name__", type(method).__name__)


def _resolve_function(reference: Any) -> Reconstructor | None:
    if callable(reference):
        return reference
    is_path = isinstance(reference, str | Path) and get_format_suffix(Path(reference)) is not None
    if is_path or is_in_memory(reference):
        raise InputError(FINISHED_IMAGE)
    if reference in (None, BUILTIN):
        return None
    try:
        function = pkgutil.resolve_name(str(reference))
    except Exception as error:  # importing runs the user's module, which may raise anything
        raise InputError(
            f"method must be {BUILTIN} or the import path of a function; importing "
            f"{reference!r} raised {type(error).__name__}: {error}"
        ) from error
    if not callable(function):
        raise InputError(f"method={reference} is not callable; {FINISHED_IMAGE}")
    return function


def _call_in_user_layout(
    function: Reconstructor, order: MeasurementOrder, measurements: Tensor, operator: LinearOperator
) -> Any:
    rearranged = RearrangedOperator(operator, order)
    image = function(rearranged.arrange_entries(measurements), rearranged)
    has_map_sets = operator.channel_axis == 0 and operator.dtype.is_complex
    is_array = isinstance(image, np.ndarray | Tensor)
    # A method that knows one set of maps returns the first set's image.
    if has_map_sets and is_array and image.squeeze().shape == operator.lattice_shape:
        return (np if isinstance(image, np.ndarray) else torch).stack([image, 0 * image])
    return image


def _call_with_timeout(
    function: Callable[..., Any], timeout: float, name: str, *arguments: Any
) -> Any:
    """Call `function` in a daemon thread, which cannot keep the process alive if it hangs."""
    future: Future[Any] = Future()

    def run_function() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:  # `sys.exit` in a method is a failure of that method
            is_exit = not isinstance(error, Exception)
            future.set_exception(RuntimeError(repr(error)) if is_exit else error)

    thread = threading.Thread(target=run_function, daemon=True)
    thread.start()
    thread.join(timeout)
    if thread.is_alive():
        raise InputError(
            f"method {name!r} did not return within method_timeout={timeout:g} seconds"
        )
    return future.result()
