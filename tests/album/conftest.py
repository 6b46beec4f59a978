import pytest

from .scenes import darken_image, defocus_image, make_scene, reframe_image, save_photo


@pytest.fixture
def photo_directory(tmp_path):
    """Three moments: a-c with best frame b, d-e without faces with best frame e, and f."""
    party = make_scene("coffee", ["smiling"] * 2)
    rocket = make_scene("rocket", [])
    frames = {
        "a": defocus_image(reframe_image(party, -30)),
        "b": reframe_image(party, 0, 3),
        "c": darken_image(reframe_image(party, 40)),
        "d": defocus_image(reframe_image(rocket, 20)),
        "e": reframe_image(rocket),
        "f": reframe_image(make_scene("brick", ["serious"])),
    }
    for index, (name, image) in enumerate(frames.items()):
        save_photo(image, tmp_path / "card" / f"{name}.jpg", 2 * index)
    return tmp_path / "card"
