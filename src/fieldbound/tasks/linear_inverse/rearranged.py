"""An operator whose measurements are in the layout of the user's file."""

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.inverse.operator import LinearOperator
from fieldbound.tasks.linear_inverse.problem import MeasurementOrder


class RearrangedOperator(LinearOperator):
    """`operator`, followed by the map of `order`."""

    def __init__(self, operator: LinearOperator, order: MeasurementOrder) -> None:
        mask = operator.mask.numpy()
        if order.mixing is not None:  # Channels that are mixed share one mask.
            mask = np.broadcast_to(mask[0], order.indices.shape)
        super().__init__(
            operator.shape,
            order.shape,
            dtype=operator.dtype,
            measurement_dtype=operator.measurement_dtype,
            channel_axis=operator.channel_axis,
            mask=order.arrange_entries(mask),
            has_time_axis=operator.has_time_axis,
        )
        self.operator, self.support = operator, operator.support
        self.has_independent_frames = operator.has_independent_frames
        self._indices = torch.from_numpy(order.indices)
        self._inverse_indices = self._indices.flatten().argsort().reshape(order.shape)
        self._phase = torch.ones(()) if order.phase is None else torch.from_numpy(order.phase)
        self._mixing = None if order.mixing is None else torch.from_numpy(order.mixing)

    def arrange_entries(self, measurements: Tensor) -> Tensor:
        """Return the wrapped operator's measurements in the user's layout."""
        if self._mixing is not None:
            measurements = torch.tensordot(self._mixing.to(measurements.device), measurements, 1)
        values = measurements * self._phase.to(measurements.device).conj()
        return values.flatten()[self._inverse_indices]

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        return self.arrange_entries(self.operator(image))

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        values = measurements.flatten()[self._indices] * self._phase.to(measurements.device)
        if self._mixing is not None:
            values = torch.tensordot(self._mixing.mH.to(values.device), values, 1)
        return self.operator.adjoint(values)
