"""Rendering the pages that embed photos."""

from typing import Any

from PIL import Image

from ..predictor.drawing import encode_jpeg
from ..report.page import encode_data_uri, render_page

#: The JPEG quality of the photos in a page.
PHOTO_QUALITY = 80


def encode_photo_uri(image: Image.Image) -> str:
    """Encode a photo as JPEG, and embed it in a URI."""
    return encode_data_uri(encode_jpeg(image, quality=PHOTO_QUALITY), "jpeg")


def render_face_page(template: str, **values: Any) -> bytes:
    """Render a template of this package, which may extend the general `base.html`."""
    return render_page(template, [__package__], **values)
