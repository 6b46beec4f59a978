"""A small network learns a grid's edge weights, to denoise and inpaint an image.

The network gets no clean pixel of the test image. It predicts only the weights between neighbouring
pixels, from which the CRF infers the pixel values.

    python examples/denoise.py denoised.png
"""

import sys

import torch
from matplotlib.figure import Figure
from skimage import color, data
from torch import Tensor, nn

from ccnf_torch.crf import GaussianCRF, GaussianField, GridEdge

#: The standard deviation of the noise, for grey levels from 0 to 1.
NOISE_STD = 0.1
#: The fraction of the pixels that are dropped.
MISSING_FRACTION = 0.3
#: The side of a training patch, in pixels.
PATCH_SIZE = 32
#: The distance between neighbouring training patches, in pixels.
STRIDE = 8
#: The number of patches in a training step.
BATCH_SIZE = 8
#: The number of training steps.
STEP_COUNT = 400
#: The peak of the one-cycle learning rate.
LEARNING_RATE = 0.01
#: The bound on a link's log-weight. It keeps every link above 0, so no missing pixel is isolated.
MAX_LOG_WEIGHT = 6
#: The grey level that is subtracted to centre the network's input.
MID_GREY = 0.5


class Restorer(nn.Module):
    """A CRF over pixels, with a weight for each link from a convolutional network."""

    def __init__(self) -> None:
        super().__init__()
        self.crf = GaussianCRF([GridEdge()])
        self.network = nn.Sequential(
            nn.Conv2d(2, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 2, 3, padding=1),
        )
        self.plain = GaussianCRF([GridEdge()])

    def forward(self, noisy: Tensor, observed: Tensor) -> tuple[GaussianField, GaussianField]:
        """Restore images twice: with equal weights, and then with learned weights.

        Args:
            noisy: (images, height, width) grey levels.
            observed: (images, height, width), 0 at the pixels to fill in and 1 elsewhere.
        """
        plain = self.plain(noisy, confidence=observed)
        smoothed = plain.mean.detach()
        residual = (noisy - smoothed) * observed
        output = self.network(torch.stack([smoothed - MID_GREY, residual], 1) / NOISE_STD)
        log_weight = MAX_LOG_WEIGHT * (output / MAX_LOG_WEIGHT).tanh()
        learned = self.crf(noisy, confidence=observed, grid_weight=log_weight.exp())
        return plain, learned


def corrupt_image(clean: Tensor) -> tuple[Tensor, Tensor]:
    """Add noise and drop pixels. Return the image, and a mask that is 1 at the kept pixels."""
    observed = (torch.rand_like(clean) > MISSING_FRACTION).float()
    return (clean + NOISE_STD * torch.randn_like(clean)) * observed, observed


def compute_psnr(image: Tensor, clean: Tensor) -> float:
    """Compute the peak signal-to-noise ratio in decibels, for grey levels from 0 to 1."""
    return -10 * (image - clean).square().mean().log10().item()


def extract_training_patches() -> Tensor:
    """Cut two of scikit-image's images into overlapping square patches."""
    patches = []
    for image in (color.rgb2gray(data.astronaut()), data.coins() / 255):
        tiles = (
            torch.tensor(image).float().unfold(0, PATCH_SIZE, STRIDE).unfold(1, PATCH_SIZE, STRIDE)
        )
        patches.append(tiles.flatten(0, 1))
    return torch.cat(patches)


def train_model() -> Restorer:
    """Train a `Restorer` on corrupted patches, by the squared error of both of its results."""
    patches = extract_training_patches()
    model = Restorer()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        clean = patches[torch.randint(len(patches), (BATCH_SIZE,))]
        noisy, observed = corrupt_image(clean)
        loss = sum((field.mean - clean).square().mean() for field in model(noisy, observed))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model


def main(path: str) -> None:
    """Train a model, restore a held-out image, and save a figure to `path`."""
    torch.manual_seed(0)
    model = train_model()
    clean = torch.tensor(data.camera()[None, 60:316, 130:386]) / 255
    noisy, observed = corrupt_image(clean)
    with torch.no_grad():
        plain, learned = model(noisy, observed)
    panels = {
        "Noisy, 30% missing": noisy,
        "Equal weights": plain.mean,
        "Learned weights": learned.mean,
    }

    figure = Figure((9, 3.25), dpi=100, layout="constrained")
    for axes, (name, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        title = f"{name}: {compute_psnr(image, clean):.1f} dB"
        print(title)
        axes.imshow(image[0].numpy(), "gray", vmin=0, vmax=1)
        axes.set_title(title, size=10)
        axes.set_axis_off()
    figure.savefig(path)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "denoised.png")
