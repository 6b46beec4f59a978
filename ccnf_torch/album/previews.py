"""The preview images of the review page: a thumbnail of each shot, and close-ups of its faces."""

import io
import math
from collections.abc import Sequence

from msgspec import Struct
from PIL import Image

from ..features import cache
from ..io.images import read_image
from ..io.pixels import convert_to_srgb
from ..io.video import read_frames_at
from .shots import Shot

#: With a budget of at least this many bytes, a shot's previews are first tried at full size.
FULL_SIZE_BYTES = 56_000
#: The longer side of a full-size thumbnail, in pixels.
THUMBNAIL_SIDE = 720
#: The side of a full-size close-up, in pixels.
CLOSE_UP_SIDE = 160
#: Previews that exceed their budget are shrunk repeatedly by this factor.
SHRINK_FACTOR = 0.85
#: Shrinking stops once the previews are below this fraction of their full size.
MIN_SCALE = 0.2
#: The side of the area that a close-up shows, in face sizes.
CLOSE_UP_CROP_SCALE = 1.25
#: The WebP quality of the previews.
WEBP_QUALITY = 60


class Previews(Struct):
    """The previews of one shot, as WebP files.

    Attributes:
        thumbnail: The whole image.
        close_ups: The square close-ups side by side, or b"" if there are none.
    """

    thumbnail: bytes
    close_ups: bytes


def read_shot_image(shot: Shot) -> Image.Image:
    """Read a shot's image and rotate it upright. A clip's frame is read at full size."""
    if shot.time is None:
        image = read_image(shot.image)[0]
    else:
        image = read_frames_at(shot.image, [shot.time])[shot.time]
    return image.rotate(90 * shot.frame.quarters, expand=True) if shot.frame.quarters else image


def load_previews(shot: Shot, faces: Sequence[int], max_bytes: int) -> Previews:
    """Return a shot's thumbnail and the close-ups of `faces`, in about `max_bytes` or less."""
    boxes = [shot.frame.faces[face].box for face in faces]
    key = shot.digest, shot.time, shot.frame.quarters, boxes, max_bytes
    cache_path = cache.get_entry_path("previews", key, suffix=".record")
    previews = cache.read_record(cache_path, Previews)
    if previews is None:
        previews = _make_previews(read_shot_image(shot), boxes, max_bytes)
        cache.write_record(cache_path, previews)
    return previews


def _make_previews(
    image: Image.Image, boxes: Sequence[Sequence[float]], max_bytes: int
) -> Previews:
    strip = _build_close_up_strip(image, boxes)
    profile = image.info.get("icc_profile")

    def encode_webp(preview: Image.Image, width: float, height: float) -> bytes:
        size = max(1, round(width)), max(1, round(height))
        preview = preview.resize(size, reducing_gap=1.5)
        if profile:
            preview = convert_to_srgb(preview, profile)
        buffer = io.BytesIO()
        preview.save(buffer, "WEBP", quality=WEBP_QUALITY, method=1)
        return buffer.getvalue()

    # Bytes grow roughly with area, so the initial estimate scales the sides by the square root.
    scale = min(1, math.sqrt(max_bytes / FULL_SIZE_BYTES))
    while True:
        zoom = min(1, scale * THUMBNAIL_SIDE / max(image.size))
        side = round(scale * CLOSE_UP_SIDE)
        thumbnail = encode_webp(image, zoom * image.width, zoom * image.height)
        close_ups = encode_webp(strip, side * len(boxes), side) if boxes else b""
        if len(thumbnail) + len(close_ups) <= max_bytes or scale < MIN_SCALE:
            return Previews(thumbnail, close_ups)
        scale *= SHRINK_FACTOR


def _build_close_up_strip(image: Image.Image, boxes: Sequence[Sequence[float]]) -> Image.Image:
    """Put square crops of the faces side by side. `boxes` are in units of the longer side."""
    strip = Image.new("RGB", (CLOSE_UP_SIDE * len(boxes), CLOSE_UP_SIDE))
    for index, box in enumerate(boxes):
        x1, y1, x2, y2 = (corner * max(image.size) for corner in box)
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        half_side = CLOSE_UP_CROP_SCALE * max(x2 - x1, y2 - y1, 2) / 2
        face = image.crop((x - half_side, y - half_side, x + half_side, y + half_side))
        strip.paste(face.resize((CLOSE_UP_SIDE, CLOSE_UP_SIDE)), (index * CLOSE_UP_SIDE, 0))
    return strip
