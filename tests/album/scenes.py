"""Synthetic photos for the album tests."""

from datetime import datetime, timedelta
from functools import cache

from PIL import ExifTags, Image, ImageFilter
from skimage import data

from ..helpers import load_portrait

START_TIME = datetime(2026, 6, 20, 14)


@cache
def _load_background(name):
    return Image.fromarray(getattr(data, name)()).convert("RGB").resize((720, 480))


def make_scene(background, people=("smiling", "serious")):
    """Paste a portrait for each of `people` onto the scikit-image sample named `background`."""
    image = _load_background(background).copy()
    for index, kind in enumerate(people):
        image.paste(load_portrait(kind).crop((30, 20, 170, 200)), (140 + 220 * index, 150))
    return image


def reframe_image(image, shift=0, degrees=0):
    return image.rotate(degrees, Image.Resampling.BICUBIC).crop((50 + shift, 40, 650 + shift, 440))


def defocus_image(image):
    return image.filter(ImageFilter.GaussianBlur(2.5))


def darken_image(image):
    return image.point(lambda level: level * 0.25)


def save_photo(image, path, seconds=None, **options):
    """Save a photo whose capture time is `seconds` after `START_TIME`, or unset if None."""
    exif = Image.Exif()
    if seconds is not None:
        time = START_TIME + timedelta(seconds=seconds)
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %X}"
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=92, exif=exif.tobytes(), **options)
    return path


def get_stems(shots):
    return [shot.image.stem for shot in shots]


def get_moment_stems(album):
    return ["".join(get_stems(moment)) for moment in album.moments]
