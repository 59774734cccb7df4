"""Checking a data set against its config, before a number depends on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from mmseg.datasets import BaseSegDataset

from ..index import DatasetIndex
from ..io.masks import IGNORE_INDEX, RawMask
from ..io.raster import describe_kind
from ..labelled_folder import LabelledFolder
from ..mask_decoder import MaskDecoder
from ..problems import DataProblem, note_about
from ..scene_dataset import SceneDataset
from ..transforms import ScaleBands
from ..transforms.loading import KNOWN_LOADERS
from .mmseg_datasets import mmseg_decoder, mmseg_samples, require_readable_by_mmseg
from .sample_stats import SampleStats, read_sample_stats


@dataclass
class CheckResult:
    """``pixels`` has a count for each class, and then one for void."""

    classes: Sequence[str]
    samples: list[SampleStats]
    pixels: list[int]
    problems: list[DataProblem]
    notes: list[str]
    index: DatasetIndex | None = None


def is_checkable(dataset: object) -> bool:
    """False for volumes, depth maps and whatever else has loaders that we cannot speak for."""
    if not isinstance(dataset, BaseSegDataset):
        return False
    names = [type(step).__name__ for step in dataset.pipeline.transforms]
    return all(name in KNOWN_LOADERS for name in names if name.startswith("Load"))


def _palette_conflicts(masks: Sequence[RawMask]) -> Iterator[DataProblem]:
    first_index: dict[tuple[int, ...], tuple[int, str]] = {}
    first_colour: dict[int, tuple[int, ...]] = {}
    for mask in (mask for mask in masks if mask.mode == "P" and mask.numbers):
        for index, colour in zip(mask.numbers or (), mask.colours, strict=True):
            other_index, other = first_index.setdefault(colour, (index, mask.path))
            if first_colour.setdefault(index, colour) != colour and other_index != index:
                cause = (
                    f"its palette gives {colour} the index {index}, and {other} gives it "
                    f"{other_index}"
                )
                yield DataProblem(mask.path, cause, "Map colours, not indices, in mask_values")
                break


def _lost_classes(
    masks: Sequence[RawMask], pixels: np.ndarray, decoder: MaskDecoder, shifted: bool
) -> Iterator[DataProblem]:
    """Faults that no single mask shows, by which real objects would be void."""
    classes = len(pixels) - 1
    values = [set(mask.numbers or ()) for mask in masks]
    black_and_white = [m for m, v in zip(masks, values, strict=True) if 255 in v and v <= {0, 255}]
    beside_objects = any(255 in own and not own <= {0, 255} for own in values)
    suspect = classes == 2 or not pixels[1:classes].any()
    zeros = sum(int(m.counts[0]) for m in masks if m.numbers and m.numbers[0] == 0)
    if black_and_white and suspect and decoder.implicit_void and not beside_objects:
        yield DataProblem(
            black_and_white[0].path,
            "masks hold only 0 and 255, and 255 is read as void, so objects would be ignored",
            "In a SceneDataset, set mask_values=[(0, 'FIRST CLASS'), (255, 'SECOND CLASS')], "
            "or ignore_index=255 if it is void",
        )
    elif shifted and zeros and not pixels[classes - 1] and pixels[: classes - 1].all():
        yield DataProblem(
            masks[0].path,
            f"the masks count {classes} classes from 0, so reduce_zero_label makes the first void",
            "Drop reduce_zero_label",
        )
    elif pixels.any() and not pixels[:classes].any():
        yield DataProblem(masks[0].path, "every pixel of every mask is void", "Check mask_values")


def _unexpected_kinds(samples: Sequence[SampleStats], steps: Sequence) -> Iterator[DataProblem]:
    scaling = next((step for step in steps if isinstance(step, ScaleBands)), None)
    accepted = {scaling.kind} if scaling else {(1, "8-bit"), (3, "8-bit")}
    expected = describe_kind(*scaling.kind) if scaling else "8-bit RGB or grey"
    for stats in samples:
        if not accepted & {stats.kind, stats.stored_kind}:
            cause = f"it has {describe_kind(*stats.kind)}, and the config expects {expected}"
            yield DataProblem(
                stats.sample.image, cause, "Make the images alike, and run `init` on them"
            )


def check_dataset(dataset: BaseSegDataset, *, ignore_index: int = IGNORE_INDEX) -> CheckResult:
    """Read every pair. ``ignore_index`` is the model's."""
    classes = dataset.metainfo.get("classes") or ()
    steps = dataset.pipeline.transforms
    if isinstance(dataset, SceneDataset):
        samples, found = dataset.read_samples()
        problems: list[DataProblem] = []
        decoder = dataset.mask_decoder
        if any(type(step).__name__ == "LoadAnnotations" for step in steps):
            cause = "MMSeg's LoadAnnotations ignores a SceneDataset's settings"
            found.problems.append(DataProblem("config", cause, "Use LoadSceneMask"))
    else:
        found = mmseg_samples(dataset)
        decoder = mmseg_decoder(dataset, ignore_index)
        samples, problems = read_sample_stats(found.samples, "apply")
    problems += _unexpected_kinds(samples, steps)
    pixels = np.zeros(len(classes) + 1, np.int64)
    masks = []
    for stats in samples:
        try:
            if not isinstance(dataset, SceneDataset):
                require_readable_by_mmseg(stats)
            if stats.mask is not None:
                labels = np.minimum(decoder.classes_of(stats.mask), len(classes))
                np.add.at(pixels, labels, stats.mask.counts)
                masks.append(stats.mask)
        except DataProblem as problem:
            problems.append(DataProblem(*problem.args))
    problems += _palette_conflicts(masks) if decoder.by_number else ()
    shifted = any(getattr(part, "reduce_zero_label", False) for part in (dataset, *steps))
    problems += _lost_classes(masks, pixels, decoder, shifted)
    notes = found.notes
    index = dataset.index if isinstance(dataset, LabelledFolder) else None
    if index is None:
        model_labelled = [stats.sample.name for stats in samples if stats.model_labelled]
        notes += note_about(
            model_labelled, "label(s) are model-labelled: a model's uncorrected predictions"
        )
    return CheckResult(classes, samples, pixels.tolist(), found.problems + problems, notes, index)
