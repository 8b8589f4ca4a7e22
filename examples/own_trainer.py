"""The callback in your own training loop: two sizes of a model, and two seeds of each."""

import lightning
import torch
from siren import SineNetwork
from skimage.data import camera
from skimage.transform import resize

import fieldbound

IMAGE = torch.tensor(resize(camera(), (48, 48)), dtype=torch.float32)
POINTS = torch.cartesian_prod(*[torch.linspace(0, 1, 48)] * 2)


class ImageFitModule(lightning.LightningModule):
    """Fits a sine network of the given width to `IMAGE`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.network = SineNetwork(2, width, 1, frequency=15)

    def forward(self) -> torch.Tensor:
        """Return the predicted image."""
        return self.network(POINTS.to(self.device)).view(IMAGE.shape)

    def training_step(self, _: int) -> torch.Tensor:
        """Return the mean squared error over all pixels."""
        return (self() - IMAGE.to(self.device)).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Return an Adam optimizer."""
        return torch.optim.Adam(self.parameters(), 2e-3)


if __name__ == "__main__":
    callback = fieldbound.LadderCallback(predict=lambda model: model(), truth=IMAGE)
    trainer_options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    for width in (12, 24):
        for seed in (0, 1):
            torch.manual_seed(seed)
            trainer = lightning.Trainer(
                max_epochs=1, devices=1, callbacks=[callback], **trainer_options
            )
            trainer.fit(ImageFitModule(width), range(500))
    print(callback.study)
