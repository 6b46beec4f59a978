"""RAW files and videos made from the sample portraits, as cameras and editors write them."""

import io
from fractions import Fraction

import av
import numpy as np
import tifffile

#: XYZ to linear sRGB, in ten-thousandths: the colour matrix of a sensor with sRGB's primaries.
SRGB_MATRIX = [32405, -15371, -4985, -9693, 18760, 416, 556, -2040, 10572]
VIDEO_CODECS = {".webm": "libvpx", ".avi": "mpeg4", ".flv": "flv", ".wmv": "wmv2"}
FRAME_RATE = 25


def write_dng(path, image, preview, orientation=1, time=None):
    """Write a Bayer mosaic of `image`, with `preview` as its JPEG preview."""
    linear = (np.asarray(image) / 255) ** 2.2 * 4095
    mosaic = linear[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = linear[::2, ::2, 0], linear[1::2, 1::2, 2]
    camera_tags = [
        (274, "H", 1, orientation),
        (271, "s", 0, "Test"),
        (272, "s", 0, "Camera"),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50721, "2i", 9, [term for value in SRGB_MATRIX for term in (value, 10_000)]),
        (50728, "2I", 3, (1, 1) * 3),
    ]
    if time:
        camera_tags.append((306, "s", 0, time))
    sensor_tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    encoded = io.BytesIO()
    preview.save(encoded, "JPEG", quality=95)
    with tifffile.TiffWriter(path) as file:
        file.write(
            iter([encoded.getvalue()]),
            shape=(preview.height, preview.width, 3),
            dtype="uint8",
            compression="zlib",  # relabelled below, since tifffile has no JPEG codec of its own
            photometric="rgb",
            rowsperstrip=preview.height,
            subfiletype=1,
            subifds=1,
            extratags=camera_tags,
        )
        file.write(mosaic.astype(np.uint16), photometric="cfa", extratags=sensor_tags)
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
        file.pages[0].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.YCBCR)
    return path


def write_clip(
    path,
    image,
    frame_count=20,
    configure=lambda container, stream: None,
    audio_seconds=0,
    **options,
):
    """Write `image`, jittered, with `audio_seconds` of silence. The suffix sets the format."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(VIDEO_CODECS.get(path.suffix, "h264"), FRAME_RATE)
        codec = stream.codec_context
        codec.width, codec.height, codec.bit_rate = *image.size, 2_000_000
        codec.gop_size = 5
        configure(container, stream)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_seconds else None
        for index in range(frame_count):
            frame = av.VideoFrame.from_image(image.rotate(0, translate=(index % 2, 0)))
            frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = np.zeros((1, 8000 * audio_seconds), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
    return path
