"""Camera-sized JPEGs: upscaled web photos, with noise added to match a camera's file size."""

import numpy as np
from PIL import Image, ImageOps

#: The width and height of a camera's JPEG, and its approximate size in MB.
CAMERAS = {"12 MP": ((4032, 3024), 3), "24 MP": ((6000, 4000), 9)}
NOISE_STDS = np.arange(2, 14, 0.5)


def write_camera_jpegs(sources, directory, camera):
    """Write a file of one of `CAMERAS` into `directory` for each source, and return the paths."""
    size, megabytes = CAMERAS[camera]
    rng = np.random.default_rng(0)

    def write_jpeg(source, noise_std):
        pixels = np.asarray(ImageOps.fit(Image.open(source).convert("RGB"), size))
        noise = noise_std * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        path = directory / source.name
        Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(path, quality=92)
        return path

    noise_std = next(
        std for std in NOISE_STDS if write_jpeg(sources[0], std).stat().st_size >= megabytes * 1e6
    )
    return [write_jpeg(source, noise_std) for source in sources]
