"""A training step as one CUDA graph, because small models are limited by kernel launches."""

import gc
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

#: Libraries allocate their workspaces in the first calls, which a graph cannot record.
WARMUP_CALL_COUNT = 3

T = TypeVar("T")
log = logging.getLogger(__name__)


class GraphedFunction(Generic[T]):
    """Calls `function`, and on CUDA replays its kernels as one graph after the first calls.

    `function` must read its inputs from tensors that are updated in place. Each call may overwrite
    the previous call's outputs.
    """

    def __init__(self, function: Callable[[], T], device: torch.device) -> None:
        self.function, self.call_count = function, 0
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> T:
        """Run the function once."""
        if self.stream is not None and self.call_count == WARMUP_CALL_COUNT:
            self._capture_graph()
        self.call_count += 1
        if self.graph is not None:
            self.graph.replay()
            return self.outputs
        if self.stream is None:
            return self.function()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            outputs = self.function()
        torch.cuda.current_stream().wait_stream(self.stream)
        return outputs

    def _capture_graph(self) -> None:
        """Record the function's kernels without running them."""
        gc.collect()  # Freeing an earlier module's graph during a capture would invalidate it.
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream, which a failed capture does not.
            with torch.cuda.stream(self.stream), torch.cuda.graph(graph, stream=self.stream):
                self.outputs = self.function()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # a user's module may synchronize
            log.warning("These models train without a CUDA graph: %s", error)
            self.stream = None
        else:
            self.graph = graph
