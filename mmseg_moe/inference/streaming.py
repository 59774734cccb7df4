"""Reading, the network and writing, at the same time and in bounded memory."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch

from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.ops.batching import batch_pixels
from mmseg_moe.ops.bf16 import supports_bf16
from mmseg_moe.utils.console import say
from mmseg_moe.utils.errors import first_line
from mmseg_moe.utils.machine import available_cores

from .prediction import Prediction

if TYPE_CHECKING:
    from .predictor import Predictor


LARGE_PIXELS = 2**24  # such an image is the only one in memory
MANY = 32  # fewer images than this do not repay a trial of bf16
MIN_AGREEMENT = 0.997  # on the trial, for 0.995 overall
TRIAL = 4
MAX_WRITERS = 8
# Running out of memory, or a size that the network cannot take.
_NETWORK_ERRORS = (MemoryError, RuntimeError, cv2.error)
Job = tuple[str, Callable[[], Any], Callable[[Raster, Prediction], None]]


def choose_arithmetic(predictor: "Predictor", images: Iterable[Callable[[], Any]]) -> None:
    """Turn to bf16 if it is faster on these images, and gives nearly the same labels."""
    if not isinstance(predictor.model, torch.nn.Module) or not supports_bf16(predictor.device.type):
        return
    same = []
    seconds = []
    for read in images:
        try:
            prepared = [predictor.prepare(read())]
        except (DataProblem, MemoryError):
            continue
        if prepared[0][0].pixels[..., 0].size > LARGE_PIXELS:
            return
        results = []
        times = []
        for predictor.fast in (False, True):
            start = time.perf_counter()
            results += predictor.label(prepared)
            times.append(time.perf_counter() - start)
        predictor.fast = False
        same.append(np.mean(results[0] == results[1]))
        seconds.append(times)
    exact, fast = np.min(seconds or [[0, 0]], 0)
    predictor.fast = bool(same and np.mean(same) >= MIN_AGREEMENT and fast < 0.9 * exact)
    if predictor.fast:
        say(
            f"Using bf16: {np.mean(same):.2%} of pixels were the same in a trial. "
            "--exact keeps fp32."
        )


def stream(
    predictor: "Predictor",
    jobs: Iterable[Job],
    report: Callable[[str | None], None],
    in_order: bool = True,
) -> None:
    """Each job is a name, a reader and a writer. ``report`` hears of each, with its failure if any.

    Only a failure to write ends the work, since the next would fail alike. Without
    ``in_order``, several results may be written at the same time.
    """

    def attempt(name: str, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except DataProblem as problem:
            report(str(problem))
        except _NETWORK_ERRORS as error:
            report(f"{name}: it could not be predicted ({first_line(error)}).")
        return None

    def finish(name: str, written: Future) -> None:
        try:
            written.result()
            report(None)
        except (MemoryError, cv2.error) as error:
            report(f"{name}: its results could not be drawn ({first_line(error)}).")

    def predict(batch: list) -> None:
        together = []
        if len(batch) > 1:
            with suppress(*_NETWORK_ERRORS):  # one at a time, then, to find out which it was
                together = predictor.predict([prepared for _, prepared in batch])
        for number, ((name, _, write), prepared) in enumerate(batch):
            results = together[number:] or attempt(name, partial(predictor.predict, [prepared]))
            if results:
                writing.append((name, writer.submit(write, prepared[0], results[0])))
        while len(writing) > 2 * len(batch):
            finish(*writing.popleft())

    writing: deque[tuple[str, Future]] = deque()
    # A GPU gathers several batches' worth, so that it finds images of like sizes.
    on_gpu = predictor.device.type == "cuda"
    room = batch_pixels(predictor.device) * (4 if on_gpu else 0.5)
    writers = min(MAX_WRITERS, available_cores()) if on_gpu and not in_order else 1
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(writers) as writer:
        remaining = iter(jobs)
        batch = list[Any]()

        def read_next() -> tuple[Job, Future] | None:
            job = next(remaining, None)
            return job and (job, reader.submit(lambda: predictor.prepare(job[1]())))

        upcoming = read_next()
        while upcoming:
            job = upcoming[0]
            prepared = attempt(upcoming[0][0], upcoming[1].result)
            large = prepared is not None and prepared[0].pixels[..., 0].size > LARGE_PIXELS
            upcoming = None if large else read_next()
            if prepared:
                batch.append((job, prepared))
            del prepared
            if not upcoming or sum(item[0].pixels[..., 0].size for _, item in batch) >= room:
                predict(batch)
                batch = []
            while writing and not upcoming:
                finish(*writing.popleft())
            upcoming = read_next() if large else upcoming
