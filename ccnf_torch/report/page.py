"""Rendering the HTML templates and their figures, which are embedded as data URIs."""

__lazy_modules__ = ["jinja2", "matplotlib", "matplotlib.figure"]

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

BLUE = "#2563a8"
ORANGE = "#d9730d"  # highlights
GREY = "#8a8f98"  # reference lines and grids
PALETTE = [BLUE, ORANGE, "#2f8f5b", "#b8406b", "#7355b5", "#8a6b3d", "#1a9aa8", GREY]
DPI = 130


def render_page(template: str, packages: Sequence[str] = (), /, **values: Any) -> bytes:
    """Render a template of this package or of `packages` as UTF-8, with all text escaped."""
    loader = ChoiceLoader([PackageLoader(package) for package in (*packages, __package__)])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template).render(values).encode(errors="replace")


def encode_data_uri(content: bytes, image_format: str = "png") -> str:
    """Embed an encoded image in a URI. `image_format` is "png" or "jpeg", for example.

    Examples:
        >>> encode_data_uri(b"abc")
        'data:image/png;base64,YWJj'
    """
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the reports' Matplotlib style to the figures that are made within the context."""
    settings: Any = {
        "axes.prop_cycle": f"cycler(color={PALETTE})",
        "axes.spines.right": False,
        "axes.spines.top": False,
        "font.size": 9,
        "legend.frameon": False,
        # Users' names for classes and columns are text, even if they hold a dollar sign.
        "text.parse_math": False,
    }
    with rc_context(settings):
        yield


def create_figure(width: float = 4.2, height: float = 3.2) -> Figure:
    """Make an empty figure of a size in inches. It does not use `pyplot` or need a display."""
    return Figure((width, height), dpi=DPI, layout="constrained")


def encode_png(figure: Figure) -> bytes:
    """Encode a figure as PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()
