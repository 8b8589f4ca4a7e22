"""A small 3-D Gaussian splatting trainer for a CPU, as a kind of model that fieldbound lacks.

It has anisotropic Gaussians, first-order harmonics and an L1 loss, but no densification.
"""

import numpy as np
import torch
from numba import njit

from fieldbound.tasks.nerf.cameras import Cameras
from fieldbound.tasks.nerf.distortion import distort_points
from fieldbound.tasks.nerf.readers.scene import composite_alpha

#: The variance in square pixels that is added to each projected Gaussian.
SCREEN_VARIANCE = 0.15
MAX_EXPONENT, MAX_ALPHA = 4.5, 0.99
LEARNING_RATES = {"means": 3e-3, "scales": 2e-2, "rotations": 1e-2, "colors": 1e-2, "logits": 5e-2}


@njit(fastmath=True)
def rasterize_splats(splats, radii, image, image_gradient):
    """Composite splats over `image` from back to front, or undo that and return their gradient.

    Args:
        splats: (n, 9) x, y, the inverse covariance's xx, xy and yy, opacity and RGB, far to near.
        radii: (n,) radii in pixels.
        image: (height, width, 3) float64. The background in the forward pass, and its result after.
        image_gradient: The loss's gradient in `image`, or an empty array for the forward pass.
    """
    is_backward, gradients = len(image_gradient) > 0, np.zeros_like(splats)
    behind = np.zeros(3)
    for step in range(len(splats)):
        index = len(splats) - 1 - step if is_backward else step
        x, y, xx, xy, yy, opacity = splats[index, :6]
        radius = radii[index]
        for row in range(max(int(y - radius), 0), min(int(y + radius) + 1, image.shape[0])):
            for column in range(max(int(x - radius), 0), min(int(x + radius) + 1, image.shape[1])):
                dx, dy = column + 0.5 - x, row + 0.5 - y
                exponent = 0.5 * (xx * dx * dx + yy * dy * dy) + xy * dx * dy
                if exponent > MAX_EXPONENT:
                    continue
                alpha = opacity * np.exp(-exponent)
                if not is_backward:
                    for channel in range(3):
                        difference = splats[index, 6 + channel] - image[row, column, channel]
                        image[row, column, channel] += alpha * difference
                    continue
                if image_gradient[row, column, 3] < 1e-4:  # The fourth channel is transmittance.
                    continue
                transmittance, alpha_gradient = image_gradient[row, column, 3], 0.0
                for channel in range(3):
                    color = splats[index, 6 + channel]
                    behind[channel] = (image[row, column, channel] - alpha * color) / (1 - alpha)
                    image[row, column, channel] = behind[channel]
                    gradient = transmittance * image_gradient[row, column, channel]
                    gradients[index, 6 + channel] += alpha * gradient
                    alpha_gradient += (color - behind[channel]) * gradient
                image_gradient[row, column, 3] *= 1 - alpha
                weight = alpha * alpha_gradient
                gradients[index, 0] += weight * (xx * dx + xy * dy)
                gradients[index, 1] += weight * (yy * dy + xy * dx)
                gradients[index, 2] -= weight * 0.5 * dx * dx
                gradients[index, 3] -= weight * dx * dy
                gradients[index, 4] -= weight * 0.5 * dy * dy
                gradients[index, 5] += weight / opacity
    return gradients


class Splats:
    """Gaussians that start at (n, 3) world `points`, with (n, 3) `colors` and (n,) `scales`."""

    def __init__(self, points: np.ndarray, colors: np.ndarray, scales: np.ndarray) -> None:
        initial = {
            "means": points,
            "scales": np.log(scales)[:, None].repeat(3, 1),
            "rotations": np.zeros((len(points), 3)),
            "colors": np.concatenate([colors[:, None], np.zeros((len(points), 3, 3))], 1),
            "logits": np.zeros((len(points), 1)),
        }
        self.values = {k: torch.tensor(v, dtype=torch.float32) for k, v in initial.items()}
        self.typical_scale = float(np.median(scales))

    def project_splats(self, cameras: Cameras, view: int) -> tuple[torch.Tensor, np.ndarray]:
        """Return the visible splats and their radii, as `rasterize_splats` takes them."""
        pose = torch.tensor(cameras.poses[view] * [1, -1, -1, 1], dtype=torch.float32)
        focal, center, distortion = np.split(cameras.intrinsics[view].astype(np.float32), [2, 4])
        local = (self.values["means"].detach() - pose[:, 3]) @ pose[:, :3]
        limits = torch.from_numpy(1.2 * center / focal)
        is_visible = (local[:, :2].abs() < limits * local[:, 2:]).all(1)
        is_visible &= local[:, 2] > 20 * self.typical_scale
        order = local[:, 2].argsort(descending=True)
        order = order[is_visible[order]]
        values = {name: value.index_select(0, order) for name, value in self.values.items()}
        offsets = values["means"] - pose[:, 3]
        x, y, z = (offsets @ pose[:, :3]).unbind(1)
        x, y = x / z, y / z
        # The rows of the projection's Jacobian, rotated by Gibbs vectors into each splat's axes.
        rows, gibbs = [], values["rotations"]
        for axis, slope in enumerate((x, y)):
            row = (pose[:, axis] - slope[:, None] * pose[:, 2]) * (focal[axis] / z[:, None])
            turn = torch.linalg.cross(gibbs, row + torch.linalg.cross(gibbs, row))
            row = row + 2 * turn / (1 + gibbs.square().sum(1, keepdim=True))
            rows.append(row * values["scales"].exp())
        xx, yy = (row.square().sum(1) + SCREEN_VARIANCE for row in rows)
        xy = (rows[0] * rows[1]).sum(1)
        if distortion.any():  # The distortion only shifts each splat.
            plain = np.array([x.detach().numpy(), y.detach().numpy()])
            shifts = torch.from_numpy(np.array(distort_points(*plain, distortion)) - plain)
            x, y = x + shifts[0], y + shifts[1]
        directions = torch.nn.functional.normalize(offsets.detach())
        colors = values["colors"][:, 0] + 0.2 * (
            directions[..., None] * values["colors"][:, 1:]
        ).sum(1)
        conic = torch.stack([yy, -xy, xx], 1) / (xx * yy - xy * xy)[:, None]
        pixels = torch.stack([x * focal[0] + center[0], y * focal[1] + center[1]], 1)
        splats = torch.cat([pixels, conic, MAX_ALPHA * values["logits"].sigmoid(), colors], 1)
        return splats, 3 * torch.maximum(xx, yy).detach().sqrt().numpy()

    def fit_images(self, cameras: Cameras, images: np.ndarray, step_count: int) -> None:
        """Train on one random view in each step, with a white background."""
        groups = [
            {"params": [value.requires_grad_()], "lr": LEARNING_RATES[name]}
            for name, value in self.values.items()
        ]
        groups[0]["lr"] = 30 * LEARNING_RATES["means"] * self.typical_scale
        optimizer = torch.optim.Adam(groups, eps=1e-12, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, step_count)
        for view in np.random.default_rng(0).integers(len(cameras), size=step_count):
            splats, radii = self.project_splats(cameras, view)
            image, arrays = np.ones((*cameras.shape, 3)), (splats.detach().numpy(), radii)
            rasterize_splats(*arrays, image, np.empty((0, 0, 0)))
            signs = np.sign(image - composite_alpha(images[view]))
            gradient = rasterize_splats(*arrays, image, np.dstack([signs, np.ones(cameras.shape)]))
            optimizer.zero_grad()
            splats.backward(torch.from_numpy(gradient))
            optimizer.step()
            schedule.step()

    @torch.no_grad()
    def render_views(self, cameras: Cameras) -> np.ndarray:
        """Return (views, height, width, 3) colors in [0, 1]."""
        images = np.ones((len(cameras), *cameras.shape, 3))
        for view, image in enumerate(images):
            splats, radii = self.project_splats(cameras, view)
            rasterize_splats(splats.numpy(), radii, image, np.empty((0, 0, 0)))
        return images.clip(0, 1)
