"""A video in; an overlay video and a mask for each frame out."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.utils import Output, Progress
from mmseg_moe.visualization.label_maps import overlay, to_viewable_rgb, write_labels

from .predictor import Predictor
from .streaming import MANY, TRIAL, Result, choose_arithmetic, stream, write_behind

TIME_BASE = Fraction(1, 90000)
# A file may be a playlist that names other files or addresses. These formats cannot.
_OPEN_OPTIONS = {"format_whitelist": "mov,avi,matroska,mpeg,mpegts,asf,flv,mpegvideo,m4v"}


class _VideoReader:
    """Iterating gives each upright frame, with its time in seconds.

    Attributes:
        stated_frames: The count in the file's header, or 0. It may include hidden frames.
        is_cut_short: After iterating, whether the file ended before it said that it would.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.stated_frames = 0
        self.rate = Fraction(25)
        self.is_cut_short = False

    def __iter__(self) -> Iterator[tuple[Raster, float]]:
        try:
            with (
                open(self.file, "rb") as source,
                av.open(source, "r", options=_OPEN_OPTIONS) as video,
            ):
                if video.streams.video:
                    yield from self._decode(video)
        except (av.FFmpegError, OSError):
            self.is_cut_short = True

    def _decode(self, video: "av.container.InputContainer") -> Iterator[tuple[Raster, float]]:
        track = video.streams.video[0]
        self.stated_frames = track.frames
        rate = track.average_rate or track.guessed_rate or self.rate
        self.rate = Fraction(rate.numerator, rate.denominator)  # PyAV has a type of its own
        tick = float(track.time_base or TIME_BASE)
        packets = 0
        start = None
        end = 0.0
        for packet in video.demux(track):
            packets += 1
            for frame in packet.decode():
                start = (frame.time or 0) if start is None else start
                time = end if frame.time is None else frame.time - start
                end = time + (float(packet.duration * tick) if packet.duration else 1 / self.rate)
                # Phones store portrait video on its side.
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield Raster(str(self.file), np.ascontiguousarray(pixels)), time
        if track.frames:
            has_few_packets = packets < 0.95 * track.frames
            self.is_cut_short = has_few_packets and end < 0.95 * track.frames / self.rate
        elif video.duration and len(video.streams) == 1:  # sound may go on for longer
            self.is_cut_short = end < 0.95 * video.duration / av.time_base - 1


class _OverlayWriter:
    """H.264 in MP4, which browsers play, with each frame at its own time."""

    def __init__(self, path: Path, height: int, width: int, rate: Fraction) -> None:
        self.video = av.open(str(path), "w", "mp4")
        self.track = self.video.add_stream("h264", rate.limit_denominator(1001))
        self.size = width + width % 2, height + height % 2  # the codec needs even sides
        self.track.width, self.track.height = self.size
        self.track.pix_fmt = "yuv420p"
        self.track.codec_context.time_base = TIME_BASE
        self.track.options = {"preset": "veryfast", "crf": "20", "bf": "0"}
        self._last_pts = -1

    def add(self, picture: np.ndarray, time: float) -> None:
        pixels: np.ndarray = cv2.resize(picture, self.size)
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts = self._last_pts = max(round(time / TIME_BASE), self._last_pts + 1)
        frame.time_base = TIME_BASE
        self.video.mux(self.track.encode(frame))

    def close(self) -> None:
        with self.video:
            self.video.mux(self.track.encode())


def predict_video(
    predictor: Predictor,
    file: Path,
    video: Output,
    masks: Path,
    exact: bool,
    every: int,
    on_frame: Callable[[Result, int], None],
) -> str | None:
    """Returns what went wrong, if anything did. ``on_frame`` gets each result and its number."""
    reader = _VideoReader(file)
    first_frames = [frame for frame, _ in islice(reader, TRIAL)]
    if not first_frames:
        return str(DataProblem(file, "it cannot be read as a video", "Convert it to MP4"))

    def mask_of(number: int) -> Output:
        return predictor.label_file(masks / f"{number:06}.png", f"{video.stamp} {number}")

    if masks.exists():
        for number in range(0, reader.stated_frames, every):
            mask_of(number).require_free()
    is_long = reader.stated_frames >= MANY * every or not reader.stated_frames
    if is_long and not exact:
        choose_arithmetic(predictor, first_frames)

    failures: list[str] = []
    progress = Progress(file.name, -(-reader.stated_frames // every))

    times: dict[str, tuple[int, float]] = {}

    def frames() -> Iterator[tuple[str, Raster]]:
        for number, (frame, time) in islice(enumerate(reader), 0, None, every):
            if failures:
                return
            times[f"{file}, frame {number}"] = number, time
            yield f"{file}, frame {number}", frame

    def write(result: Result) -> None:
        number, time = times.pop(result.name)
        labels = result.prediction.labels
        on_frame(result, number)
        write_labels(labels, predictor.palette, mask_of(number))
        rgb = to_viewable_rgb(result.prepared.raster)
        writer.add(overlay(rgb, labels, predictor.classes, predictor.palette), time)

    with video.writing() as path:
        height, width = first_frames[0].pixels.shape[:2]
        writer = _OverlayWriter(path, height, width, reader.rate / every)
        try:
            for failure in write_behind(stream(predictor, frames()), write):
                progress.advance()
                failures += filter(None, [failure])
        finally:
            writer.close()
            progress.close()
        with path.open("ab") as end:  # MP4's box for anything
            end.write((8 + len(video.stamp)).to_bytes(4, "big") + b"free" + video.stamp.encode())
    if failures:
        return failures[0]
    if reader.is_cut_short:
        return f"{file}: it is damaged, and ends after {progress.done} frames, which are done."
    return None
