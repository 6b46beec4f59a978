"""Drawing face boxes and captions on an image."""

import io
from collections.abc import Sequence
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

BOX_COLOUR = (255, 214, 10)
SHUT_EYES_COLOUR = (255, 105, 97)
TEXT_COLOUR = (20, 20, 20)
MIN_FONT_SIZE = 11  # pixels
FACE_TO_FONT_RATIO = 3.5
MIN_IMAGE_TO_FONT_RATIO = 30

_load_font = lru_cache(64)(ImageFont.load_default)


def draw_faces(
    image: Image.Image,
    boxes: Sequence[Sequence[float]],
    captions: Sequence[str],
    eyes: Sequence[str] | None = None,
) -> Image.Image:
    """Draw `boxes` (x1, y1, x2, y2, in pixels) and `captions` in place, and return `image`.

    Captions go below their boxes, so that they do not cover the mouth. A face whose entry in `eyes`
    is "shut" gets a red box, and that word in its caption.
    """
    draw = ImageDraw.Draw(image)
    max_font_size = max(image.size) / MIN_IMAGE_TO_FONT_RATIO
    for index, ((x1, y1, x2, y2), caption) in enumerate(zip(boxes, captions, strict=True)):
        colour = BOX_COLOUR
        if eyes and eyes[index] == "shut":
            colour = SHUT_EYES_COLOUR
            caption = f"{caption} shut"
        size = round(max(MIN_FONT_SIZE, min((x2 - x1) / FACE_TO_FONT_RATIO, max_font_size)))
        line_width = max(1, size // 8)
        font = _load_font(size)
        draw.rectangle((x1, y1, x2, y2), outline=colour, width=line_width)
        width = font.getlength(caption) + 4 * line_width
        height = size + 2 * line_width
        left = max(0, min(x1, image.width - width))
        top = min(y2, image.height - height)
        draw.rectangle((left, top, left + width, top + height), fill=colour)
        draw.text(
            (left + 2 * line_width, top + height / 2), caption, TEXT_COLOUR, font, anchor="lm"
        )
    return image


def encode_jpeg(image: Image.Image, quality: int = 90, comment: str = "") -> bytes:
    """Encode an image as a JPEG file that keeps its colour profile."""
    buffer = io.BytesIO()
    profile = image.info.get("icc_profile")
    image.save(buffer, "JPEG", quality=quality, icc_profile=profile, comment=comment)
    return buffer.getvalue()
