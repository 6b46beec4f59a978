"""Error-tolerant video decoding that reports the frames lost to corruption."""

__lazy_modules__ = ["av"]

import heapq
import math
from collections.abc import Iterator
from typing import Any

import av

from ..errors import VideoError

DEFAULT_FRAME_RATE = 25  # for a video with neither timestamps nor a rate
#: An intact video may end this many of its longest frame intervals before its stated duration.
END_TOLERANCE = 2.5
#: The containers in which each packet is one timestamped frame, so skipped frames can be counted.
SKIPPABLE_CONTAINERS = ("mp4", "matroska")
#: A time that rounding made early by up to this fraction of a slot still belongs to that slot.
SLOT_TOLERANCE = 1e-3
TIME_TOLERANCE = 1e-6  # seconds; times this close belong to the same frame
MICROSECONDS_PER_SECOND = 1e6


def compute_time_slot(time: float, fps: float) -> int:
    """The index of the interval of 1/fps seconds, or slot, that holds `time`.

    Examples:
        >>> [compute_time_slot(time, fps=2) for time in (0.0, 0.4, 0.5, 1.2)]
        [0, 0, 1, 2]
    """
    return int(time * fps + SLOT_TOLERANCE)


class _FrameSkipper:
    """Chooses the frames that the decoder may skip, and counts those that it did skip.

    Only the first frame of each slot, an interval of 1/fps seconds, is needed. The others are
    marked as skippable, but the decoder still decodes one if other frames depend on it.
    """

    def __init__(self, fps: float | None) -> None:
        self.fps = fps
        self.start: float | None = None
        self._earliest_in_slot: dict[int, float] = {}
        self._skippable_times: list[float] = []

    def is_skippable(self, time: float) -> bool:
        """Whether the slot of `time` has an earlier frame. If so, record `time` as skippable."""
        if self.fps is None or self.start is None or time < self.start:
            return False
        slot = compute_time_slot(time - self.start, self.fps)
        if time <= self._earliest_in_slot.get(slot, math.inf):
            self._earliest_in_slot[slot] = time
            return False
        heapq.heappush(self._skippable_times, time)
        return True

    def count_skipped_before(self, time: float) -> int:
        """Count the frames skipped between the last decoded frame and the frame at `time`."""
        count = 0
        while self._skippable_times and self._skippable_times[0] <= time + TIME_TOLERANCE:
            marked_time = heapq.heappop(self._skippable_times)
            if marked_time < time - TIME_TOLERANCE:  # the frame at `time` itself was decoded
                count += 1
        return count


class FastPassError(Exception):
    """A fast pass hit corruption. Only an error-tolerant pass can identify the affected frames."""


class VideoDecoder:
    """One decoding pass over a PyAV video stream.

    By default, it continues after errors and counts the lost frames. With `fast`, it is
    multithreaded, raises `FastPassError` at the first error and, given `fps`, may skip frames that
    are not the first of their slot.
    """

    def __init__(
        self, container: Any, stream: Any, fast: bool = False, fps: float | None = None
    ) -> None:
        self.container = container
        self.stream = stream
        self.fast = fast
        if fast:
            stream.codec_context.thread_type = "AUTO"
            # With threads, a frame whose damage was concealed may not be marked as corrupt.
            stream.codec_context.options = {"err_detect": "explode"}
        can_skip = fast and any(name in container.format.name for name in SKIPPABLE_CONTAINERS)
        self.skipper = _FrameSkipper(fps if can_skip else None)
        self.interval = 1 / float(stream.guessed_rate or DEFAULT_FRAME_RATE)
        self.max_interval = self.interval
        #: The times of the frames that were lost and are not yet counted in `lost_count`.
        self.pending_losses: list[float] = []
        self.lost_count = 0
        self.has_gaps = False
        #: The end times, in seconds, of the last video packet and the last packet of any stream.
        self.video_end = 0.0
        self.file_end = 0.0
        #: Audio may start before 0, and a Matroska file's duration counts from there.
        self.file_start = 0.0

    def decode_frames(self) -> Iterator[tuple[int, float, Any]]:
        """Yield (index, seconds, PyAV frame) per intact frame, then raise if any was lost."""
        decoded_count = 0
        start = None
        time = 0.0
        for frame in self._decode_packets():
            previous_time = time
            time = decoded_count * self.interval if frame.pts is None else frame.time
            skipped_count = self.skipper.count_skipped_before(time)
            decoded_count += skipped_count
            if start is None:
                start = min([time, *self.pending_losses])
                self.skipper.start = start
            else:
                interval = (time - previous_time) / (1 + skipped_count)
                self.max_interval = max(self.max_interval, interval)
            self._count_losses_until(time)
            if frame.is_corrupt:
                if self.fast:
                    raise FastPassError
                self.lost_count += 1
                continue
            yield decoded_count + self.lost_count, time - start, frame
            decoded_count += 1
        if start is None:
            raise VideoError("damaged video: no frames")
        self._raise_if_damaged(time - start)

    def _count_losses_until(self, time: float) -> None:
        # Packets are not stored in display order, so a loss counts only once its time is reached.
        self.lost_count += sum(loss <= time for loss in self.pending_losses)
        self.pending_losses = [loss for loss in self.pending_losses if loss > time]

    def _decode_packets(self) -> Iterator[Any]:
        for packet in self._demux_packets():
            if packet is not None and packet.pts is not None:
                is_skippable = self.skipper.is_skippable(_get_packet_time(packet))
                # "NONREF" skips the frame only if no other frame depends on it.
                self.stream.codec_context.skip_frame = "NONREF" if is_skippable else "DEFAULT"
            try:
                yield from self.stream.decode(packet)
            except av.FFmpegError:
                if self.fast:
                    raise FastPassError from None
                loss_time = self.video_end if packet is None else _get_packet_time(packet)
                self.pending_losses.append(loss_time)

    def _demux_packets(self) -> Iterator[Any]:
        """The video's packets, and then None, which drains the decoder."""
        try:
            for packet in self.container.demux():
                if not packet.size or packet.stream.type == "data":
                    continue
                end = _get_packet_time(packet) + float((packet.duration or 0) * packet.time_base)
                self.file_start = min(self.file_start, _get_packet_time(packet))
                self.file_end = max(self.file_end, end)
                if packet.stream.index == self.stream.index:
                    self.video_end = max(self.video_end, end)
                    self.has_gaps |= packet.is_corrupt
                    yield packet
        except (av.FFmpegError, IndexError):  # IndexError: corrupt data parsed as a new stream
            self.has_gaps = True
        yield None

    def _compute_missing_seconds(self) -> float:
        stream = self.stream
        format_name = self.container.format.name
        if format_name == "avi":  # truncation lowers FFmpeg's duration, not its frame count
            return float(stream.frames * stream.time_base) - self.video_end
        if stream.duration and "mp4" in format_name:
            return float(stream.duration * stream.time_base) - self.video_end
        header_duration = (self.container.duration or 0) / MICROSECONDS_PER_SECOND
        return header_duration - (self.file_end - self.file_start)

    def _raise_if_damaged(self, last_time: float) -> None:
        problems = []
        lost_count = self.lost_count + len(self.pending_losses)
        if lost_count:
            noun = "frames" if lost_count > 1 else "frame"
            problems.append(f"{lost_count:,} {noun} could not be decoded")
        missing = self._compute_missing_seconds()
        if missing > END_TOLERANCE * self.max_interval:
            problems.append(f"it breaks off at {last_time:.1f} s, {missing:.1f} s early")
        if self.has_gaps and not problems:
            problems.append("parts of it are missing")
        if problems:
            raise VideoError(f"damaged video: {', and '.join(problems)}")


def _get_packet_time(packet: Any) -> float:
    timestamp = packet.dts if packet.pts is None else packet.pts
    return 0.0 if timestamp is None else float(timestamp * packet.time_base)
