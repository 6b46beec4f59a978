"""Reading the capture time of a photo or video, in the camera's local time."""

from datetime import datetime
from pathlib import Path

from PIL import ExifTags, Image

from ..errors import FileError
from .decoding import open_file, read_header, translate_decoder_errors
from .file_types import FileType, get_file_type
from .raw import read_raw_time
from .video import read_tags

EPOCH = datetime(1970, 1, 1)
LAST_PLACEHOLDER_YEAR = 1970  # a date up to this year means that the time is unknown
#: Apple's tag has priority, because it is in local time.
VIDEO_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")


def read_capture_time(path: Path) -> float | None:
    """The capture time in seconds since 1970, ignoring time zones, or None if it is unknown."""
    readers = {FileType.RAW: read_raw_time, FileType.VIDEO: _read_video_time}
    read_time = readers.get(get_file_type(path), _read_exif_time)
    try:
        time = read_time(path)
    except (FileError, KeyError, ValueError, OverflowError):
        return None
    if time.year <= LAST_PLACEHOLDER_YEAR:
        return None
    return (time.replace(tzinfo=None) - EPOCH).total_seconds()


def _read_exif_time(path: Path) -> datetime:
    with open_file(path) as file, translate_decoder_errors():
        # The PNG override of `getexif` would decode every pixel to look for tags after them.
        tags = Image.Image.getexif(read_header(file)).get_ifd(ExifTags.IFD.Exif)
    text = str(tags[ExifTags.Base.DateTimeOriginal]).strip("\0 ")
    fraction = str(tags.get(ExifTags.Base.SubsecTimeOriginal, "")).strip("\0 ")
    date_length = len("YYYY:MM:DD")
    time = datetime.fromisoformat(text[:date_length].replace(":", "-") + text[date_length:])
    if not fraction.isdigit():
        return time
    return time.replace(microsecond=int(fraction.ljust(6, "0")[:6]))


def _read_video_time(path: Path) -> datetime:
    tags = read_tags(path)
    text = next((tags[name] for name in VIDEO_TIME_TAGS if name in tags), "")
    return datetime.fromisoformat(text)
