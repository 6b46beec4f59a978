"""Synthetic memory cards with ground truth, generated from single photos.

Each photo becomes a scene: a burst with random crops, rotations and elastic warps, in which some
frames are defocused, motion-blurred, dark, or have a face with closed eyes. For the eyes, one face
of the scene is replaced by a FairFace face in every frame, and by another in a blink.
"""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageDraw, ImageFilter
from scipy import ndimage

FAULTS = ["defocus", "shake", "dark", "blink"]
#: The minimum crop width as a fraction of the photo's width, and the maximum rotation in degrees.
MIN_CROP_FRACTION, MAX_ROTATION = 0.72, 5
#: The RMS displacement of the elastic warp, as a fraction of the photo's width.
WARP_RMS = 0.012
#: The seconds between the frames of a burst, and between scenes.
FRAME_GAPS, SCENE_GAPS = [0.2, 1, 3, 8, 20], [2, 5, 15, 300]
#: The minimum face width, in pixels, for a blink.
MIN_FACE_WIDTH = 45


def read_labels(path):
    """Read a labels file, and prefix its image paths with its directory."""
    faces = pd.read_csv(path)
    return faces.assign(image=[path.parent / name for name in faces["image"]])


def reframe_image(
    image, rng, visible_box=None, min_crop_fraction=MIN_CROP_FRACTION, warp_rms=WARP_RMS
):
    """Randomly crop, rotate and warp `image`, keeping `visible_box` inside the frame."""
    width, height = image.size
    crop_fraction, rotation = (
        rng.uniform(min_crop_fraction, 0.95),
        np.radians(rng.uniform(-MAX_ROTATION, MAX_ROTATION)),
    )
    size = np.array([width, height])
    centre = size / 2 + size * (1 - crop_fraction) / 2 * rng.uniform(-1, 1, 2)
    if visible_box is not None:
        max_offset = 0.42 * crop_fraction * size
        centre = np.clip(centre, visible_box[2:] - max_offset, visible_box[:2] + max_offset)
    # The frame has fewer pixels than the photo, so that no crop is upsampled.
    columns, rows = (size * MIN_CROP_FRACTION).astype(int)
    y, x = np.mgrid[:rows, :columns]
    coordinates = (
        (x - columns / 2 + 1j * (y - rows / 2))
        * crop_fraction
        / MIN_CROP_FRACTION
        * np.exp(1j * rotation)
    )
    warp_grids = (Image.fromarray(rng.normal(0, warp_rms * width, (3, 5))) for _ in range(2))
    dx, dy = (np.asarray(b.resize((columns, rows), Image.Resampling.BICUBIC)) for b in warp_grids)
    source = [coordinates.imag + centre[1] + dy, coordinates.real + centre[0] + dx]
    channels = np.asarray(image, np.float32).transpose(2, 0, 1)
    return np.dstack([ndimage.map_coordinates(c, source, order=2, mode="mirror") for c in channels])


def degrade_frame(pixels, fault, rng):
    """Apply `fault`, if any, and add sensor noise."""
    width = max(pixels.shape[:2])
    if fault == "defocus":
        sigma = rng.uniform(0.002, 0.005) * width
        pixels = ndimage.gaussian_filter(pixels, (sigma, sigma, 0))
    if fault == "shake":
        step = rng.uniform(0.01, 0.025) * width * np.exp(1j * rng.uniform(0, np.pi))
        path = [(round(z.imag), round(z.real)) for z in np.linspace(-step / 2, step / 2, 25)]
        pixels = sum(np.roll(pixels, offset, (0, 1)) for offset in path) / len(path)
    gain = rng.uniform(0.1, 0.35) if fault == "dark" else rng.uniform(0.9, 1.1)
    noisy = pixels * gain + rng.normal(0, 1.5, pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def paste_face(image, box, face):
    """Paste `face`, a row of FairFace's labels, over `box` in a copy of `image`."""
    corners = [int(face[name]) for name in ("x1", "y1", "x2", "y2")]
    source = Image.open(face["image"]).convert("RGB").crop(corners)
    left, top, right, bottom = box.astype(int)
    source = source.resize((right - left, bottom - top), Image.Resampling.LANCZOS)
    mask = Image.new("L", source.size)
    ImageDraw.Draw(mask).rounded_rectangle((1, 1, source.width - 2, source.height - 2), 15, 255)
    pasted = image.copy()
    pasted.paste(source, (left, top), mask.filter(ImageFilter.GaussianBlur(1)))
    return pasted


def write_card(directory, groups, faces, rng):
    """Write a scene for each photo of `groups`, and return each frame's scene and fault.

    Args:
        groups, faces: the labels of open-groups and of FairFace.
    """
    candidates = faces[(faces["eyes_readable"] == 1) & (faces["intensity"] <= 3)]
    candidates = candidates[
        (candidates["x2"] - candidates["x1"]) > 0.72 * (candidates["y2"] - candidates["y1"])
    ]  # no profiles
    time, frames = datetime(2026, 6, 20, 14), []
    for scene, path in enumerate(rng.permutation(groups["image"].unique())):
        photo = Image.open(path).convert("RGB")
        boxes = groups.loc[groups["image"] == path, ["x1", "y1", "x2", "y2"]].to_numpy()
        box = boxes[(boxes[:, 2] - boxes[:, 0]).argmax()]
        faults = list(rng.choice(FAULTS, rng.integers(4)))
        if box[2] - box[0] < MIN_FACE_WIDTH:
            faults = [fault for fault in faults if fault != "blink"]
        blinking = photo
        if "blink" in faults:
            closed_eyes, open_eyes = (
                candidates[candidates["eyes_open"] == eyes] for eyes in (0, 1)
            )
            blinking = paste_face(photo, box, closed_eyes.sample(random_state=rng).iloc[0])
            photo = paste_face(photo, box, open_eyes.sample(random_state=rng).iloc[0])
        # One scene in eight has no good frame, and --top should exclude it.
        good_count = 0 if faults and rng.random() < 1 / 8 else rng.integers(1, 3)
        time += timedelta(seconds=float(rng.choice(SCENE_GAPS)))
        for index, fault in enumerate(rng.permutation(faults + [""] * good_count)):
            if index:
                time += timedelta(seconds=float(rng.choice(FRAME_GAPS)))
            pixels = reframe_image(blinking if fault == "blink" else photo, rng, box)
            name = f"IMG_{len(frames):04}.JPG"
            degrade_frame(pixels, fault, rng).save(
                directory / name, quality=90, exif=_build_exif(time)
            )
            frames.append({"name": name, "scene": scene, "fault": fault})
    return pd.DataFrame(frames)


def _build_exif(time):
    exif = Image.Exif()
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    tags[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
    tags[ExifTags.Base.SubsecTimeOriginal] = f"{time.microsecond // 10**4:02}"
    return exif
