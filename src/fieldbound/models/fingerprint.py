"""A hash of the computation that a user's module performs."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from typing_extensions import override

LITERAL_TYPES = (bool, int, float, complex, str, np.generic, torch.dtype, torch.device)


class OperationHasher(TorchFunctionMode):
    """A context that hashes every torch call in it: the function, its constants and its operands.

    A computed tensor is identified by the call that produced it, not by its values. The hash is
    therefore exact, yet equal on hosts whose floating-point rounding differs, so that all jobs of
    a sweep agree on the cache key. Only data from outside the context is hashed by value.
    """

    def __init__(self) -> None:
        super().__init__()
        self.digest = hashlib.sha256()
        # Storage address -> (index, tensor). The reference prevents reuse of the address.
        self._storages: dict[int, tuple[int, Tensor]] = {}

    @override
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        self._add_values(resolve_name(func) or func.__name__, args, kwargs)
        result = func(*args, **(kwargs or {}))
        for output in result if isinstance(result, tuple | list) else [result]:
            if isinstance(output, Tensor) and output.layout == torch.strided:
                self._register_tensor(output)
        return result

    def _register_tensor(self, tensor: Tensor) -> int:
        address = tensor.untyped_storage().data_ptr()
        return self._storages.setdefault(address, (len(self._storages), tensor))[0]

    def _add_values(self, *values: Any) -> None:
        for value in values:
            self.digest.update(f"<{type(value).__name__}>".encode())
            if isinstance(value, LITERAL_TYPES):
                self.digest.update(repr(value).encode())
            elif isinstance(value, Tensor):
                self._add_tensor(value)
            elif isinstance(value, np.ndarray):
                self._add_values(value.shape, str(value.dtype))
                self.digest.update(value.tobytes())
            elif isinstance(value, tuple | list):
                self._add_values(len(value), *value)
            elif isinstance(value, Mapping):
                self._add_values(list(value.items()))
            elif isinstance(value, slice):
                self._add_values(value.start, value.stop, value.step)
            elif isinstance(value, torch.Generator):
                self._add_values(value.initial_seed())

    def _add_tensor(self, tensor: Tensor) -> None:
        self._add_values(tensor.shape, tensor.dtype, tensor.requires_grad)
        if tensor.layout != torch.strided or tensor.is_meta:
            return
        if tensor.untyped_storage().data_ptr() not in self._storages:
            self._add_values(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
        self._add_values(self._register_tensor(tensor), tensor.stride(), tensor.storage_offset())
