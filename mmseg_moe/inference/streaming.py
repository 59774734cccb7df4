"""Reading, the network and writing, at the same time and in bounded memory."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import cv2
import numpy as np
import torch

from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.ops.arithmetic import supports_bf16
from mmseg_moe.ops.batching import batch_pixels
from mmseg_moe.utils import first_line, say

from .prediction import Prediction, Prepared
from .predictor import Predictor
from .preprocessing import Source

LARGE_PIXELS = 2**24  # such an image is the only one in memory
MANY = 32  # fewer images than this do not repay a trial of bf16
MIN_AGREEMENT = 0.997  # on the trial, for 0.995 overall
TRIAL = 4
# Running out of memory, or a size that the network cannot take.
_NETWORK_ERRORS = (MemoryError, RuntimeError, cv2.error)


@dataclass
class Result:
    """One image on its way through ``stream``. With a ``failure``, it has no prediction."""

    name: str
    failure: str | None = None
    pixels: int = 0
    prepared: Prepared = field(init=False)
    prediction: Prediction = field(init=False)

    def release(self) -> None:
        """Free its arrays, though loop variables still refer to it."""
        for name in ("prepared", "prediction"):
            vars(self).pop(name, None)


def choose_arithmetic(predictor: Predictor, images: Iterable[Source]) -> None:
    """For a model with others' parts: use bf16 if it is faster on these images, and as good."""
    is_torch = isinstance(predictor.model, torch.nn.Module)
    if predictor.fast or not (is_torch and supports_bf16(predictor.device.type)):
        return
    same = []
    seconds = []
    for image in images:
        try:
            prepared = [predictor.prepare(image)]
        except (DataProblem, MemoryError):
            continue
        if prepared[0].raster.pixels[..., 0].size > LARGE_PIXELS:
            return
        results = []
        times = []
        for predictor.fast in (False, True):
            start = time.perf_counter()
            results.append(predictor.predict(prepared)[0].labels)
            times.append(time.perf_counter() - start)
        predictor.fast = False
        same.append(np.mean(results[0] == results[1]))
        seconds.append(times)
    exact, fast = np.min(seconds or [[0, 0]], 0)
    predictor.fast = bool(same and np.mean(same) >= MIN_AGREEMENT and fast < 0.9 * exact)
    if predictor.fast:
        share = f"{np.mean(same):.2%} of pixels"
        say(f"Using bf16: {share} were the same in a trial. --exact keeps fp32.")


def _read(predictor: Predictor, name: str, image: Source) -> Result:
    result = Result(name)
    try:
        result.prepared = predictor.prepare(image)
        result.pixels = result.prepared.raster.pixels[..., 0].size
        if predictor.keeps_probabilities:  # they take the memory of that many more images
            result.pixels *= len(predictor.classes)
    except DataProblem as problem:
        result.failure = str(problem)
    except _NETWORK_ERRORS as error:
        result.failure = f"{name}: it could not be predicted ({first_line(error)})."
    return result


def _predict(predictor: Predictor, batch: list[Result]) -> list[Result]:
    readable = [result for result in batch if not result.failure]
    try:
        predictions = predictor.predict([result.prepared for result in readable])
    except (DataProblem, *_NETWORK_ERRORS) as error:
        if len(readable) == 1:
            name = readable[0].name
            readable[0].failure = f"{name}: it could not be predicted ({first_line(error)})."
            return batch
        # One at a time, then, to find out which it was.
        return [_predict(predictor, [result])[0] for result in batch]
    for result, prediction in zip(readable, predictions, strict=True):
        result.prediction = prediction
    return batch


def stream(predictor: Predictor, images: Iterable[tuple[str, Source]]) -> Iterator[Result]:
    """Yield a result for each named image, in order. The next one is read meanwhile."""
    # A GPU gathers several batches' worth, so that it finds images of like sizes.
    room = batch_pixels(predictor.device) * (4 if predictor.device.type == "cuda" else 0.5)
    with ThreadPoolExecutor(1) as reader:
        readings = (reader.submit(_read, predictor, *named) for named in images)
        upcoming = next(readings, None)
        batch = []
        while upcoming:
            result = upcoming.result()
            batch.append(result)
            is_large = result.pixels > LARGE_PIXELS
            upcoming = None if is_large else next(readings, None)
            if not upcoming or sum(result.pixels for result in batch) >= room:
                yield from _predict(predictor, batch)
                batch = []
            if is_large:
                result.release()
                upcoming = next(readings, None)


def write_behind(
    results: Iterable[Result], write: Callable[[Result], None], threads: int = 1
) -> Iterator[str | None]:
    """Write each result while the next is predicted, and yield its failure, if it has one.

    Only a failure to write a file ends the work, since the next would fail alike.
    """

    def attempt(result: Result) -> str | None:
        try:
            if not result.failure:
                write(result)
        except DataProblem as problem:
            return str(problem)
        except (MemoryError, cv2.error) as error:
            return f"{result.name}: its results could not be drawn ({first_line(error)})."
        return result.failure

    writing: deque[Future] = deque()
    with ThreadPoolExecutor(threads) as writer:
        for result in results:
            writing.append(writer.submit(attempt, result))
            while len(writing) > (0 if result.pixels > LARGE_PIXELS else 4 * threads):
                yield writing.popleft().result()
        yield from (written.result() for written in writing)
