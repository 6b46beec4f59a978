"""Table II of Yusufu et al.: the time to describe a 64x64 face, against scikit-image and OpenCV."""

import cv2
import numpy as np
import torch
from common import measure_seconds, parse_options, print_table
from skimage import data, feature

from ccnf_torch.features.hog import compute_hog
from ccnf_torch.features.hrff import compute_hrff
from ccnf_torch.features.lbp import compute_lbp
from ccnf_torch.features.lpq import compute_lpq
from ccnf_torch.features.phog import compute_phog

settings = parse_options(__doc__)
cv2.setNumThreads(settings.threads)
camera, corners = data.camera(), np.random.default_rng(0).integers(0, 448, (2000, 2))
patches = np.stack([camera[r : r + 64, c : c + 64] for r, c in corners])
images = torch.tensor(patches, device=settings.device)[:, None].float()
points = torch.rand(2000, 68, 2, device=settings.device)

cell_offsets = (np.arange(64)[:, None] // 16 * 4 + np.arange(64) // 16) * 59
opencv_hog = cv2.HOGDescriptor((64, 64), (16, 16), (8, 8), (8, 8), 9)


def compute_skimage_lbp(patch):
    """Compute the histograms of our LBP descriptor from scikit-image's codes."""
    codes = feature.local_binary_pattern(patch, 8, 1, "nri_uniform").astype(int)
    return np.bincount((codes + cell_offsets).ravel(), minlength=16 * 59)


methods = {
    "HRFF": lambda n: compute_hrff(points[:n]),
    "LBP": lambda n: compute_lbp(images[:n]),
    "LBP, scikit-image": lambda n: [compute_skimage_lbp(p) for p in patches[:n]],
    "LPQ": lambda n: compute_lpq(images[:n]),
    "PHOG": lambda n: compute_phog(images[:n]),
    "HOG": lambda n: compute_hog(images[:n]),
    "HOG, scikit-image": lambda n: [feature.hog(p, 9, (8, 8), (2, 2)) for p in patches[:n]],
    "HOG, OpenCV": lambda n: [opencv_hog.compute(p) for p in patches[:n]],
}
print_table(
    ["µs a face", "Values", "1 face", "32 faces", "2,000 faces"],
    (
        [name, len(run(1)[0])]
        + [1e6 * measure_seconds(lambda n=n, f=run: f(n), 0.5) / n for n in (1, 32, 2000)]
        for name, run in methods.items()
    ),
)
