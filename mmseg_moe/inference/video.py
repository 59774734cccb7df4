"""A video in; an overlay video and a mask for each frame out."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.utils.console import Progress
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import Output
from mmseg_moe.visualization.label_maps import overlay, to_viewable_rgb, write_labels

from .predictor import Predictor
from .streaming import MANY, TRIAL, Job, choose_arithmetic, stream


def _frames(file: Path) -> Iterator[Raster]:
    capture = cv2.VideoCapture(str(file))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # phones store portrait video on its side
    try:
        while (frame := capture.read()[1]) is not None:
            yield Raster(str(file), cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    finally:
        capture.release()


def _count_and_rate(file: Path) -> tuple[int, float]:
    capture = cv2.VideoCapture(str(file))
    stated, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    capture.release()
    return max(int(stated), 0), rate if 0 < rate < 1000 else 25


def predict_video(
    predictor: Predictor, file: Path, video: Output, masks: Path, exact: bool
) -> str | None:
    """Returns what went wrong, if anything did."""
    first, (stated, rate) = next(_frames(file), None), _count_and_rate(file)
    if first is None:
        return str(DataProblem(file, "it cannot be read as a video", "Convert it to MP4"))

    def mask_of(number: int) -> Output:
        return Output(masks / f"{number:06}.png", f"{video.stamp} {number}")

    for number in range(stated if masks.exists() else 0):
        mask_of(number).require_free()
    if stated >= MANY and not exact:
        trial = zip(range(TRIAL), _frames(file), strict=False)
        choose_arithmetic(predictor, (partial(predictor.read, frame) for _, frame in trial))

    failures: list[str] = []
    progress, (height, width) = Progress(file.name, stated), first.pixels.shape[:2]
    size = width + width % 2, height + height % 2  # the codec would cut an odd row or column off

    def write(number: int, raster: Raster, labels: np.ndarray) -> None:
        write_labels(labels, predictor.palette, mask_of(number))
        picture = overlay(to_viewable_rgb(raster), labels, predictor.classes, predictor.palette)
        encoder.write(cv2.cvtColor(cv2.resize(picture, size), cv2.COLOR_RGB2BGR))

    def report(failure: str | None) -> None:
        progress.advance()
        failures.extend(filter(None, [failure]))

    def jobs() -> Iterator[Job]:
        for number, frame in zip(count(), _frames(file)):
            if failures:
                return
            yield f"{file}, frame {number}", partial(predictor.read, frame), partial(write, number)

    with video.writing() as path:
        encoder = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
        try:
            stream(predictor, jobs(), report)
        finally:
            encoder.release()
            progress.close()
        if not failures and _count_and_rate(path)[0] != progress.done:  # OpenCV reports nothing
            raise InputError(f"Could not write {video.path}. The disk may be full.")
        with path.open("ab") as end:  # MP4's box for anything
            end.write((8 + len(video.stamp)).to_bytes(4, "big") + b"free" + video.stamp.encode())
    if not failures and progress.done < 0.95 * stated - 1:  # some containers only estimate it
        return f"{file}: it ends after {progress.done} of its {stated} frames, which are done."
    return failures[0] if failures else None
