"""Reading a video's frames as a player shows them, and writing videos, through PyAV."""

__lazy_modules__ = ["av"]

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image

from ..core.files import replace_atomically
from ..errors import VideoError
from .video_decoder import MICROSECONDS_PER_SECOND, FastPassError, VideoDecoder, compute_time_slot

#: Only plain containers: a playlist under a video's name could make FFmpeg read other files.
CONTAINERS = "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,mxf"
TIME_BASE = Fraction(1, 90_000)  # seconds per output timestamp: MPEG's 90 kHz clock
#: A pixel aspect ratio above this value, or below its inverse, is ignored as implausible.
MAX_PIXEL_ASPECT = 8
#: The maximum error, in seconds, of a frame time that was rounded for output.
TIME_ROUNDING = 0.002

#: ITU-T H.273 codes: an unspecified colour tag, and the BT.601 matrix between RGB and YUV.
UNSPECIFIED = 2
BT601 = 6
#: PyAV's name for the matrix of each H.273 code. FFmpeg treats any other code as BT.601.
COLOUR_MATRICES = {1: "ITU709", 4: "FCC", 7: "SMPTE240M", 9: "BT2020"}
LIMITED_RANGE = 1  # FFmpeg's code for limited-range (television) YUV


class ColourTags(NamedTuple):
    """The ITU-T H.273 codes that define a video's colour space."""

    matrix: int = BT601
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED


DEFAULT_COLOURS = ColourTags()


class VideoFrame(NamedTuple):
    """One decoded frame."""

    number: int  # the index in the video, counting frames that were skipped or lost
    time: float  # seconds from the video's start, by the file's timestamps
    pixels: np.ndarray  # (height, width, 3) uint8 RGB, upright and with square pixels
    colours: ColourTags  # to pass to `write_video` when re-encoding


def read_frames(path: Path, fps: float | None = None) -> Iterator[VideoFrame]:
    """Yield all frames of a video or, if `fps` is given, the first of every 1/fps seconds.

    If the file is corrupt, raises `VideoError` after the last decodable frame.
    """
    previous_slot = None

    def is_first_in_slot(time: float) -> bool:
        nonlocal previous_slot
        if not fps:
            return True
        current_slot = compute_time_slot(time, fps)
        is_new = current_slot != previous_slot
        previous_slot = current_slot
        return is_new

    return _select_frames(path, is_first_in_slot, fps)


def read_frames_at(path: Path, times: Iterable[float]) -> dict[float, Image.Image]:
    """Read the frame at each of `times`, which must come from `read_frames`."""
    pending = sorted(set(times))
    images = {}
    frames = _select_frames(path, lambda time: time >= pending[0] - TIME_ROUNDING)
    while pending:
        frame = next(frames, None)
        if frame is None:
            raise VideoError(f"the video has no frame at {pending[0]:.1f} s")
        images[pending.pop(0)] = Image.fromarray(frame.pixels)
    return images


def _select_frames(
    path: Path, predicate: Callable[[float], bool], fps: float | None = None
) -> Iterator[VideoFrame]:
    """Yield the frames whose time, in seconds, satisfies `predicate`.

    The fast pass is multithreaded and, given `fps`, may skip all but the first frame of every 1/fps
    seconds. On corruption, an error-tolerant pass restarts from the beginning and yields the
    remaining frames.
    """
    last_index = -1

    def is_remaining(index: int, time: float) -> bool:
        return index > last_index and predicate(time)

    try:
        for frame in _decode_pass(path, lambda _, time: predicate(time), fast=True, fps=fps):
            last_index = frame.number
            yield frame
    except FastPassError:
        yield from _decode_pass(path, is_remaining, fast=False)


def _decode_pass(
    path: Path, predicate: Callable[[int, float], bool], fast: bool, fps: float | None = None
) -> Iterator[VideoFrame]:
    with _open_container(path) as container:
        stream = container.streams.best("video")
        if stream is None:
            raise VideoError("no video stream")
        if stream.codec_context is None:
            raise VideoError("unreadable video: its codec is not supported")
        matrix = None
        for index, time, frame in VideoDecoder(container, stream, fast, fps).decode_frames():
            if matrix is None:
                matrix = _read_display_matrix(frame)
            if not predicate(index, time):
                continue
            width = _compute_display_width(frame.width, stream.sample_aspect_ratio)
            pixels = _apply_display_matrix(frame.to_ndarray(format="rgb24", width=width), matrix)
            yield VideoFrame(index, time, pixels, _read_colour_tags(frame))


def read_tags(path: Path) -> dict[str, str]:
    """The container's metadata, such as the comment that `write_video` stored."""
    with _open_container(path) as container:
        return dict(container.metadata)


def read_duration(path: Path) -> float:
    """Read the duration in seconds from the header, or return infinity if it has none."""
    with _open_container(path) as container:
        return container.duration / MICROSECONDS_PER_SECOND if container.duration else math.inf


def write_video(
    path: Path,
    frames: Iterable[tuple[float, Image.Image]],
    colours: ColourTags = DEFAULT_COLOURS,
    comment: str = "",
) -> None:
    """Write `frames`, (seconds, image) pairs in time order, as H.264 in MP4.

    When re-encoding, pass the source's `colours`. `comment` is stored in the container's metadata.
    """
    with replace_atomically(path) as temporary, av.open(str(temporary), "w", "mp4") as container:
        container.metadata["comment"] = comment
        stream = container.add_stream("h264", options={"preset": "veryfast"})
        codec = stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.time_base = TIME_BASE
        codec.color_range = LIMITED_RANGE
        codec.colorspace, codec.color_primaries, codec.color_trc = colours
        pts = -1
        for time, image in frames:
            if pts < 0:  # the first frame sets the size, which yuv420p needs to be even
                codec.width, codec.height = (side + side % 2 for side in image.size)
            frame = av.VideoFrame.from_image(image).reformat(
                codec.width,
                codec.height,
                "yuv420p",
                dst_colorspace=COLOUR_MATRICES.get(colours.matrix, "ITU601"),
                dst_color_range=LIMITED_RANGE,
            )
            pts = max(pts + 1, round(time / TIME_BASE))
            frame.pts = pts
            frame.time_base = TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@contextmanager
def _open_container(path: Path) -> Iterator[Any]:
    try:
        if not path.stat().st_size:
            raise VideoError("empty file")
        options = {"format_whitelist": CONTAINERS}
        with av.open(str(path.absolute()), options=options) as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        raise VideoError(f"unreadable video: {str(error.strerror).lower()}") from error


def _read_display_matrix(frame: Any) -> np.ndarray:
    """The 2x2 matrix that takes a stored (x, y) row vector to the displayed one."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return np.eye(2)
    return np.frombuffer(stored, np.int32).reshape(3, 3)[:2, :2].astype(float)


def _apply_display_matrix(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    # Applies the multiple of 90° or the flip that is nearest to `matrix`.
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        pixels = pixels.swapaxes(0, 1)
        matrix = matrix[::-1]
    if matrix[0, 0] < 0:
        pixels = pixels[:, ::-1]
    if matrix[1, 1] < 0:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _compute_display_width(width: int, pixel_aspect: Fraction | None) -> int:
    if pixel_aspect and 1 / MAX_PIXEL_ASPECT <= pixel_aspect <= MAX_PIXEL_ASPECT:
        return max(1, round(width * pixel_aspect))
    return width


def _read_colour_tags(frame: Any) -> ColourTags:
    # An unspecified matrix stays unspecified, so players use the same default for both files.
    is_supported = frame.colorspace in COLOUR_MATRICES or frame.colorspace == UNSPECIFIED
    matrix = frame.colorspace if is_supported else BT601
    return ColourTags(matrix, frame.color_primaries, frame.color_trc)
