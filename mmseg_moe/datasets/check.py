"""Reading a whole data set once, before a number depends on it."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mmseg.datasets import BaseSegDataset
from tqdm import tqdm

from ..files import atomic_write
from ..version import __version__
from .class_folders import ClassFolderDataset
from .images import read_image, require_same_size
from .masks import VOID, MaskCoding, RawMask, read_raw_mask
from .pairs import Pair
from .problems import DataProblem
from .scenes import SceneDataset
from .stock import stock_coding, stock_misreading, stock_pairs
from .transforms import KNOWN_LOADERS, LoadSceneMask


@dataclass
class Report:
    """``pixels`` has a count for each class, and then one for void."""

    classes: Sequence[str]
    pairs: list[Pair]
    pixels: list[int]
    problems: list[DataProblem] = field(default_factory=list)


def member_datasets(dataset: Any) -> Iterator[BaseSegDataset]:
    """The segmentation data sets inside any concatenating or repeating wrappers."""
    if isinstance(dataset, BaseSegDataset):
        yield dataset
    elif hasattr(dataset, "dataset"):
        yield from member_datasets(dataset.dataset)
    else:
        for member in getattr(dataset, "datasets", ()):
            yield from member_datasets(member)


def is_checkable(dataset: BaseSegDataset) -> bool:
    """False for volumes, depth maps and whatever else has loaders that we cannot speak for."""
    names = [type(step).__name__ for step in dataset.pipeline.transforms]
    return all(name in KNOWN_LOADERS for name in names if name.startswith("Load"))


def map_files(read: Callable, items: Sequence, label: str) -> Iterator:
    """Yield ``read(item)``, or its ``DataProblem``, in order and with a progress bar."""

    def attempt(item: Any) -> Any:
        try:
            return read(item)
        except DataProblem as problem:
            return DataProblem(*problem.args)  # without the traceback, which holds the pixels

    workers = min(8, os.cpu_count() or 1)
    with ThreadPoolExecutor(workers) as pool, tqdm(total=len(items), desc=label) as bar:
        for start in range(0, len(items), 64):  # in batches, so that memory stays flat
            for result in pool.map(attempt, items[start : start + 64]):
                bar.update()
                yield result


class _Survey:
    """Faults that no single mask shows."""

    def __init__(self, coding: MaskCoding, classes: int) -> None:
        self.coding, self.classes = coding, classes
        self.pixels = np.zeros(max(classes, VOID) + 1, np.int64)
        self.black_and_white: str | None = None
        self.void_beside_objects = False
        self.first_index: dict[tuple[int, ...], tuple[int, str]] = {}
        self.first_colour: dict[int, tuple[int, ...]] = {}

    def add(self, mask: RawMask, labels: list[int]) -> Iterator[DataProblem]:
        np.add.at(self.pixels, labels, mask.counts)
        if mask.numbers and 255 in mask.numbers:
            if set(mask.numbers) <= {0, 255}:
                self.black_and_white = self.black_and_white or mask.path
            else:
                self.void_beside_objects = True
        if mask.mode != "P" or not self.coding.by_number or not mask.numbers:
            return
        for index, colour in zip(mask.numbers, mask.colours, strict=True):
            other_index, other = self.first_index.setdefault(colour, (index, mask.path))
            if self.first_colour.setdefault(index, colour) != colour and other_index != index:
                yield DataProblem(
                    mask.path,
                    f"its palette gives {colour} the index {index}, and {other} gives it "
                    f"{other_index}",
                    "Map colours, not indices, in mask_values",
                )
                return

    def conclude(self, folder: str) -> Iterator[DataProblem]:
        suspect = self.classes == 2 or not self.pixels[1 : self.classes].any()
        ambiguous = self.coding.implicit_void and not self.void_beside_objects
        if self.black_and_white and suspect and ambiguous:
            yield DataProblem(
                self.black_and_white,
                "masks hold only 0 and 255, and 255 is read as void, so objects would be ignored",
                "In a SceneDataset, set mask_values=[(0, 'FIRST CLASS'), (255, 'SECOND CLASS')], "
                "or ignore_index=255 if it is void",
            )
        elif self.pixels.any() and not self.pixels[: self.classes].any():
            yield DataProblem(folder, "every pixel is void", "Check mask_values")


def _receipt(pairs: Iterable[Pair], settings: object) -> Path:
    """Where a clean result is kept. Any change to a file or a setting gives another place."""
    digest = hashlib.sha256(repr((__version__, settings)).encode())
    for pair in pairs:
        for path in filter(None, (pair.image, pair.mask)):
            with suppress(OSError):  # reading the file will report it
                stat = os.stat(path)
                digest.update(repr((path, stat.st_ino, stat.st_size, stat.st_ctime_ns)).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "mmseg-moe" / f"{digest.hexdigest()}.json"


def _keep(receipt: Path, counts: list[int]) -> None:
    with suppress(OSError), atomic_write(receipt) as stream:  # unwritable: check again next time
        stream.write(json.dumps(counts).encode())


def check_class_folders(dataset: ClassFolderDataset, *, reuse: bool = True) -> Report:
    """Read every image. The report counts images in place of pixels."""
    items, classes = dataset.load_data_list(), dataset.metainfo["classes"]
    pairs = [Pair(item["img_path"], item["img_path"], None) for item in items]
    counts = np.bincount([item["gt_label"] for item in items], minlength=len(classes) + 1).tolist()
    receipt, problems = _receipt(pairs, "class folders"), []
    if not (reuse and receipt.is_file()):
        results = map_files(lambda pair: read_image(pair.image).shape, pairs, "Checking data")
        problems = [result for result in results if isinstance(result, DataProblem)]
        if not problems:
            _keep(receipt, counts)
    return Report(classes, pairs, counts, problems)


def check_dataset(
    dataset: BaseSegDataset, *, ignore_index: int = VOID, reuse: bool = True
) -> Report:
    """Read every pair. ``ignore_index`` is the model's; ``reuse`` trusts an earlier pass."""
    classes = dataset.metainfo.get("classes") or ()
    ours = isinstance(dataset, SceneDataset)
    if ours:
        (pairs, problems), coding, exif = dataset.find_pairs(), dataset.mask_coding, dataset.exif
        steps = dataset.pipeline.transforms
        if any(type(step).__name__ == "LoadAnnotations" for step in steps) or (
            any(isinstance(step, LoadSceneMask) for step in steps)
            and type(steps[0]).__name__ == "LoadImageFromFile"
        ):
            cause = "MMSeg's loaders ignore a SceneDataset's settings"
            problems.append(DataProblem("config", cause, "Use LoadSceneImage and LoadSceneMask"))
    else:
        pairs, problems = stock_pairs(dataset)
        coding, exif = stock_coding(dataset, ignore_index), "apply"

    receipt = _receipt(pairs, (coding, exif, len(classes), ours))
    if reuse and receipt.is_file():
        return Report(classes, pairs, json.loads(receipt.read_text()), problems)

    def read_mask(pair: Pair) -> tuple[RawMask, list[int], tuple[int, ...]]:
        assert pair.mask is not None
        mask = read_raw_mask(pair.mask, exif)
        if not ours:
            stock_misreading(pair, mask)
        size, mask.codes = mask.codes.shape, np.empty(0)
        return mask, coding.classes_of(mask), size

    def read(pair: Pair) -> list:
        """The image's size and the mask's summary, or each one's problem."""
        found: list = []
        readers: list[Callable] = [lambda p: read_image(p.image, p.mask, exif).shape]
        for reader in readers + [read_mask] * (pair.mask is not None):
            try:
                found.append(reader(pair))
            except DataProblem as problem:
                found.append(DataProblem(*problem.args))
        if len(found) == 2 and not any(isinstance(item, DataProblem) for item in found):
            require_same_size(found[0], found[1][2], found[1][0].path)
        return found

    survey = _Survey(coding, len(classes))
    faults: dict[tuple, DataProblem] = {}
    for result in map_files(read, pairs, "Checking data"):
        results = result if isinstance(result, list) else [result]
        found = [item for item in results if isinstance(item, DataProblem)]
        if len(results) == 2 and not isinstance(results[1], DataProblem):
            found += survey.add(*results[1][:2])
        faults.update({problem.args: problem for problem in found})
    faults.update({p.args: p for p in survey.conclude(dataset.data_prefix.get("seg_map_path", ""))})
    pixels = [*survey.pixels[: len(classes)].tolist(), int(survey.pixels[len(classes) :].sum())]
    if not faults:
        _keep(receipt, pixels)
    return Report(classes, pairs, pixels, [*problems, *faults.values()])
