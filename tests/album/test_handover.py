"""Writing ratings to XMP sidecars, and copying the picks."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from ccnf_torch import rank
from ccnf_torch.errors import FileError
from ccnf_torch.io.xmp import RDF, XMP, read_rating, set_rating

from ..helpers import make_group_photo, read_csv
from ..media import write_dng
from .scenes import make_scene, reframe_image, save_photo

RATING_TAG = f"{{{XMP}}}Rating"


def make_packet(attributes="", children="", namespaces=f'xmlns:a="{XMP}"'):
    description = f"<rdf:Description {attributes}>{children}</rdf:Description>"
    return (
        f'<rdf:RDF xmlns:rdf="{RDF}" xmlns:o="o" {namespaces}>\r\n{description}</rdf:RDF>'.encode()
    )


def parse_fields(content):
    """Return the ratings and all other nodes in `content`, parsed with ElementTree."""
    root = ElementTree.fromstring(content)
    ratings = []
    for description in root.findall(f".//{{{RDF}}}RDF/*") or list(root):
        ratings += filter(None, [description.attrib.pop(RATING_TAG, None)])
        for element in description.findall(RATING_TAG):
            ratings.append(element.text)
            description.remove(element)
    return ratings, [(node.tag, node.attrib, node.text) for node in root.iter()]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("content", "rating"),
    [
        (make_packet(namespaces=""), 0),
        (make_packet('xmp:x="é&#xA;"', namespaces='xmlns:xmp="another"'), 0),
        (make_packet("""o:note=' a:Rating="1" > ' a:Rating = '3' o:Rating="50" """), 3),
        (make_packet(children="<!-- c --><a:Rating> -1 </a:Rating><o:Rating>9</o:Rating>"), -1),
        (make_packet(children=f'<Rating xmlns="{XMP}"/>'), 0),
        (make_packet(children='<o:snapshot><rdf:Description a:Rating="2"/></o:snapshot>'), 0),
    ],
)
def test_set_rating_changes_only_the_rating(content, rating):
    assert read_rating(content) == rating
    assert parse_fields(set_rating(content, 5)) == (["5"], parse_fields(content)[1])


def test_set_rating_preserves_fields_of_editor_sidecars(data):
    ratings = []
    for path in sorted((data / "sidecars").iterdir()):
        content = path.read_bytes()
        ratings.append(read_rating(content))
        assert parse_fields(set_rating(content, 5)) == (["5"], parse_fields(content)[1])
        assert set_rating(content, 5).replace(b' xmp:Rating="5"', b"") == content or (
            sum(a != b for a, b in zip(content, set_rating(content, 5), strict=True)) == 1
        )
    assert ratings == [1, 3, 0, 4]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        make_packet()[:-9],
        b"<html/>",
        make_packet('a:Rating="x"'),
        make_packet().decode().encode("utf-16"),
    ],
)
def test_invalid_or_unsupported_xmp_raises_file_error(content):
    with pytest.raises(FileError):
        read_rating(content)
        set_rating(content, 4)


def test_xmp_option_preserves_existing_ratings_unless_replaced(photo_directory, ccnf):
    (photo_directory / "b.jpg.XMP").write_bytes(make_packet('a:Rating="0" o:edit="1"'))
    (photo_directory / "e.xmp").write_bytes(make_packet('a:Rating="2"'))
    before = read_files(photo_directory)
    status, _, stderr = ccnf("rank", photo_directory, "--xmp")
    assert status == 0 and "gave 2 pick(s) 4 star(s), and kept 1 rating(s)" in stderr
    after = read_files(photo_directory)
    assert parse_fields(after.pop("f.xmp"))[0] == ["4"]
    assert after == before | {"b.jpg.XMP": make_packet('a:Rating="4" o:edit="1"')}
    ccnf("rank", photo_directory, "--xmp", "--stars", 5, "--replace-ratings")
    assert (photo_directory / "e.xmp").read_bytes() == make_packet('a:Rating="5"')


def test_embedded_rating_is_not_overridden(tmp_path):
    photo = save_photo(make_group_photo(), tmp_path / "a.jpg", xmp=make_packet('a:Rating="5"'))
    assert rank(tmp_path).write_xmp().kept == [photo] and list(read_files(tmp_path)) == ["a.jpg"]


def test_photos_with_the_same_stem_do_not_share_a_sidecar(tmp_path):
    for name in ("a.jpg", "a.png"):
        save_photo(make_group_photo(), tmp_path / name)
    album = rank(tmp_path)
    album.write_xmp()
    assert [path.name for path in tmp_path.glob("*.xmp")] == [f"{album.picks[0].image.name}.xmp"]


def test_corrupt_sidecar_is_reported_and_not_modified(photo_directory, ccnf):
    (photo_directory / "b.xmp").write_bytes(make_packet()[:50])
    status, stdout, stderr = ccnf("rank", photo_directory, "--xmp")
    assert (
        status == 1 and "b.xmp: left as it is: damaged XMP" in stderr and len(read_csv(stdout)) == 6
    )
    assert (photo_directory / "b.xmp").read_bytes() == make_packet()[:50] and (
        photo_directory / "f.xmp"
    ).exists()


def test_interrupted_write_leaves_sidecar_unchanged(photo_directory, monkeypatch):
    (photo_directory / "b.xmp").write_bytes(make_packet())
    album = rank(photo_directory)
    original_write_bytes = Path.write_bytes

    def write_partial(path, content):
        original_write_bytes(path, content[:20])
        assert (
            photo_directory / "b.xmp"
        ).read_bytes() == make_packet()  # the state after a SIGKILL here
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", write_partial)
    with pytest.raises(KeyboardInterrupt):
        album.write_xmp()
    assert (photo_directory / "b.xmp").read_bytes() == make_packet()


def test_picks_are_copied_with_raw_files_and_sidecars(photo_directory, ccnf):
    write_dng(photo_directory / "b.dng", make_group_photo(), make_group_photo())
    (photo_directory / "b.dng.xmp").write_bytes(make_packet())
    originals = read_files(photo_directory)
    output_directory = photo_directory / "keepers"
    for _ in range(2):
        status, stdout, _ = ccnf("rank", photo_directory, "--top", 2, "--copy", output_directory)
        assert status == 0 and len(read_csv(stdout)) == 2
        names = "b.jpg", "b.dng", "b.dng.xmp", "f.jpg"
        assert read_files(output_directory) == {name: originals[name] for name in names}
    assert (output_directory / "b.jpg").stat().st_mtime == (
        photo_directory / "b.jpg"
    ).stat().st_mtime
    (output_directory / "b.dng.xmp").write_text("edited")
    assert (
        "kept 1 sidecar" in ccnf("rank", photo_directory, "--top", 2, "--copy", output_directory)[2]
    )
    assert (output_directory / "b.dng.xmp").read_text() == "edited"


def test_name_collisions_get_numeric_suffixes(tmp_path):
    for directory, background in enumerate(["coffee", "rocket"]):
        save_photo(
            reframe_image(make_scene(background, [])), tmp_path / f"card/{directory}/IMG.JPG"
        )
    (tmp_path / "card/1/IMG.JPG.xmp").write_bytes(make_packet())
    (tmp_path / "out").mkdir()
    (tmp_path / "out/img.cr3").write_text("another photo")
    for _ in range(2):
        rank(tmp_path / "card").copy(tmp_path / "out")
        copied_files = read_files(tmp_path / "out")
        assert sorted(copied_files) == ["IMG-2.JPG", "IMG-3.JPG", "IMG-3.JPG.xmp", "img.cr3"]
        assert copied_files["IMG-3.JPG"] == (tmp_path / "card/1/IMG.JPG").read_bytes()
