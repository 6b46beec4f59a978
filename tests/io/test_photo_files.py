"""Unusual image files decode to the reference pixels, or raise with the cause."""

import io

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from ccnf_torch.errors import ImageError
from ccnf_torch.io.images import read_displayed_size, read_image

from ..helpers import make_group_photo, read_csv
from ..media import write_dng

REFERENCE = make_group_photo()
GREY = REFERENCE.convert("L")
ROTATE_90 = Image.Transpose.ROTATE_90


def compute_pixel_error(path, expected=REFERENCE):
    """The mean difference in grey levels."""
    image = read_image(path)[0]
    assert image.size == expected.size == read_displayed_size(path)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


def make_rotated_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return exif


def test_orientation_applies_with_malformed_resolution_tag(tmp_path):
    exif = make_rotated_exif()
    exif[ExifTags.Base.Make] = "72"
    # Relabel the text tag Make as XResolution.
    malformed = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert malformed != exif.tobytes()
    REFERENCE.transpose(ROTATE_90).save(tmp_path / "a.jpg", exif=malformed, quality=95)
    assert compute_pixel_error(tmp_path / "a.jpg") < 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_invalid_exif_is_ignored(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    REFERENCE.save(path, exif=b"Exif\0\0garbage!!", quality=95)
    assert compute_pixel_error(path) < 3


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("image", [GREY, REFERENCE], ids=["grey", "colour"])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_16_bit_tiff_is_scaled_by_bit_depth(tmp_path, bits, image, options):
    dim = image.point(lambda value: max(0, 0.95 * value - 10))  # true black, and no true white
    samples = np.asarray(dim) / 255 * (2**bits - 1)
    tifffile.imwrite(tmp_path / "a.tif", samples.round().astype(np.uint16), **options)
    assert compute_pixel_error(tmp_path / "a.tif", dim) < 1


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "CMYK"])
def test_uncompressed_tiff_orientation(tmp_path, mode):
    REFERENCE.convert(mode).transpose(ROTATE_90).save(tmp_path / "a.tif", exif=make_rotated_exif())
    assert compute_pixel_error(tmp_path / "a.tif", REFERENCE.convert(mode)) == 0


@pytest.mark.parametrize("padding", [b"", bytes(50_000)], ids=["truncated", "zeros"])
@pytest.mark.parametrize("progressive", [False, True])
def test_unterminated_jpeg_decodes_unless_truncated(tmp_path, progressive, padding):
    path = tmp_path / "a.jpg"
    REFERENCE.save(path, progressive=progressive)
    content = path.read_bytes()
    intact, _ = read_image(path)
    path.write_bytes(content[:-2] + padding)
    assert compute_pixel_error(path, intact) == 0
    for fraction in (0.1, 0.5, 0.9, 0.99):
        path.write_bytes(content[: int(fraction * len(content))] + padding)
        with pytest.raises(ImageError, match="damaged image"):
            read_image(path)


def test_png_with_large_xmp_decodes(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<rdf:li>history</rdf:li>" * 300_000, zip=True)
    REFERENCE.save(tmp_path / "a.png", pnginfo=text)
    assert compute_pixel_error(tmp_path / "a.png") == 0


def test_predict_directory_reads_all_image_formats(tmp_path, ccnf, predictor):
    pillow_heif.from_pillow(REFERENCE).save(tmp_path / "a.HIF", quality=90)
    REFERENCE.save(tmp_path / "b.avif", quality=90)
    REFERENCE.save(tmp_path / "c.mpo", save_all=True, append_images=[GREY], quality=95)
    write_dng(tmp_path / "d.dng", REFERENCE, REFERENCE.reduce(4))
    write_dng(tmp_path / "e.NEF", REFERENCE, REFERENCE)
    status, out, error = ccnf("predict", tmp_path)
    scores = [float(row["intensity"]) for row in read_csv(out)]
    assert (status, error) == (0, "")
    assert scores == pytest.approx(5 * predictor(REFERENCE).intensity.tolist(), abs=0.3)


@pytest.mark.parametrize("name", ["a.dng", "a.tif"])
def test_raw_with_small_preview_is_demosaiced(tmp_path, name):
    assert (
        compute_pixel_error(write_dng(tmp_path / name, REFERENCE, Image.new("RGB", (160, 96)))) < 12
    )


def test_raw_uses_large_preview(tmp_path):
    assert (
        compute_pixel_error(
            write_dng(tmp_path / "a.dng", Image.new("RGB", REFERENCE.size), REFERENCE)
        )
        < 3
    )


@pytest.mark.parametrize("preview_factor", [1, 16], ids=["preview", "sensor"])
@pytest.mark.parametrize(("orientation", "degrees"), [(3, 180), (6, 90), (8, 270)])
def test_large_raw_is_oriented_and_downscaled(tmp_path, preview_factor, orientation, degrees):
    stored = REFERENCE.rotate(degrees, expand=True)
    stored = stored.resize((stored.width * 10, stored.height * 10), Image.Resampling.NEAREST)
    path = write_dng(tmp_path / "a.dng", stored, stored.reduce(preview_factor), orientation)
    image, scale = read_image(path)
    assert (image.size, scale, read_displayed_size(path)) == ((2000, 1200), 2, (4000, 2400))
    assert np.abs(np.asarray(image.reduce(5), float) - np.asarray(REFERENCE)).mean() < 12


def test_truncated_raw_raises(tmp_path):
    path = write_dng(tmp_path / "a.dng", REFERENCE, REFERENCE.reduce(4))
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(ImageError, match="RAW file"):
        read_image(path)


def test_annotated_image_preserves_colour_profile(tmp_path, ccnf):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    # A profile with the red and blue primaries swapped.
    profile = srgb.tobytes().replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ")
    profile = profile.replace(b"____", b"bXYZ")
    REFERENCE.save(tmp_path / "a.png", icc_profile=profile)
    ccnf("predict", tmp_path / "a.png", "--draw", tmp_path)

    def read_as_srgb(name):
        with Image.open(tmp_path / name) as image:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(image.info["icc_profile"]), srgb
            )
        return np.asarray(converted, float)

    assert np.median(np.abs(read_as_srgb("a.png.scored.jpg") - read_as_srgb("a.png"))) < 3
    assert np.median(np.abs(read_as_srgb("a.png") - np.asarray(REFERENCE))) > 5
