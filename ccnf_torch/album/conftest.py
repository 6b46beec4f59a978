"""The directory of photos that this package's docstring examples use."""

from pathlib import Path

import pytest
from PIL import Image, ImageFilter
from skimage import data


@pytest.fixture(autouse=True)
def _create_example_photos(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Change to `tmp_path`, and write a sharp and a blurred photo of one face to `party`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CCNF_CACHE", str(tmp_path / "cache"))
    Path("party").mkdir()
    photo = Image.fromarray(data.astronaut())
    photo.save("party/a.jpg", quality=92)
    photo.filter(ImageFilter.GaussianBlur(3)).save("party/b.jpg", quality=92)
