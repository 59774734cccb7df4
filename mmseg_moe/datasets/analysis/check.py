"""Checking a data set against its config, before a number depends on it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mmseg.datasets import BaseSegDataset
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import nn

from ..index import DatasetIndex
from ..io.masks import IGNORE_INDEX, MaskFile, RawMask
from ..io.raster import describe_kind
from ..labelled_folder import LabelledFolder
from ..mask_decoder import MaskDecoder
from ..paired_folders import find_pairs
from ..problems import DataProblem, note_about
from ..samples import FoundSamples, Sample
from ..scene_dataset import SceneDataset, inner_datasets
from ..transforms import ScaleBands
from ..transforms.loading import KNOWN_LOADERS
from .sample_stats import SampleStats, read_sample_stats

REMEDY = "Use a config that `mmseg-moe init` writes"


def mmseg_samples(dataset: BaseSegDataset) -> FoundSamples:
    result = FoundSamples()
    images = dataset.data_prefix.get("img_path")
    masks = dataset.data_prefix.get("seg_map_path")
    for item in dataset.load_data_list():
        image = item["img_path"]
        mask = item.get("seg_map_path")
        result.samples.append(Sample(os.path.basename(image), image, mask and MaskFile(mask)))
    if os.path.isfile(dataset.ann_file) or not (images and masks and os.path.isdir(masks)):
        return result
    taken = {os.path.normpath(sample.image) for sample in result.samples}
    suffixes = {"image_suffix": dataset.img_suffix, "mask_suffix": dataset.seg_map_suffix}
    on_disk = find_pairs(images, masks, **suffixes)
    cause = f"{type(dataset).__name__} skips it, as its name does not end in {dataset.img_suffix}"
    skipped = [s.image for s in on_disk.samples if os.path.normpath(s.image) not in taken]
    result.problems += [DataProblem(image, cause, REMEDY) for image in skipped]
    result.problems += [p for p in on_disk.problems if "cannot be listed" in p.args[1]]
    result.notes = on_disk.notes
    return result


def mmseg_decoder(dataset: BaseSegDataset, ignore_index: int) -> MaskDecoder:
    """Follow ``LoadAnnotations``: shift the labels down, then apply the label map."""
    classes = len(dataset.metainfo.get("classes") or ())
    steps = dataset.pipeline.transforms
    reduce = dataset.reduce_zero_label or any(getattr(s, "reduce_zero_label", 0) for s in steps)
    by_number = {}
    for value in range(256):
        label = (IGNORE_INDEX if value in (0, IGNORE_INDEX) else value - 1) if reduce else value
        label = (dataset.label_map or {}).get(label, label)
        if label == ignore_index or label < classes:
            by_number[value] = IGNORE_INDEX if label == ignore_index else label
    return MaskDecoder(by_number, {}, implicit_void=by_number.get(255) == IGNORE_INDEX)


def require_readable_by_mmseg(stats: SampleStats) -> None:
    mask = stats.mask
    image = stats.sample.image
    if stats.orientation != 1 and (stats.orientation < 5 or stats.size[0] == stats.size[1]):
        raise DataProblem(image, "its EXIF tag turns it, and perhaps not its mask", REMEDY)
    if mask is None:
        return
    if mask.mode == "P" and mask.numbers and set(mask.numbers) <= {0, 255}:
        mask.numbers = mask.used.tolist()  # black and white: the indices are what MMSeg reads
    if mask.path.lower().endswith((".jpg", ".jpeg")):
        raise DataProblem(mask.path, "LoadAnnotations reads a lossy mask's noise as labels", REMEDY)
    if mask.mode not in ("L", "P", "1", "I", "I;16") or mask.numbers != mask.used.tolist():
        raise DataProblem(mask.path, "LoadAnnotations cannot read labels from colours", REMEDY)


@dataclass
class CheckResult:
    """What was found in one data set.

    Attributes:
        pixels: A count for each class, and then one for void.
        labels: The classes that each image has, by its path.
        is_benchmark: Whether it is a public data set, whose type states its classes.
    """

    classes: Sequence[str]
    samples: list[SampleStats]
    pixels: list[int]
    problems: list[DataProblem]
    notes: list[str]
    index: DatasetIndex | None = None
    labels: dict[str, set[int]] = field(default_factory=dict)
    is_benchmark: bool = False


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
        cause = (
            f"the masks count {classes} classes from 0, so reduce_zero_label makes the first void"
        )
        yield DataProblem(masks[0].path, cause, "Drop reduce_zero_label")
    elif pixels.any() and not pixels[:classes].any():
        yield DataProblem(masks[0].path, "every pixel of every mask is void", "Check mask_values")


def _unexpected_kinds(samples: Sequence[SampleStats], steps: Sequence) -> Iterator[DataProblem]:
    scaling = next((step for step in steps if isinstance(step, ScaleBands)), None)
    accepted = {scaling.kind} if scaling else {(1, "8-bit"), (3, "8-bit")}
    expected = describe_kind(*scaling.kind) if scaling else "8-bit RGB or grey"
    for stats in samples:
        if not accepted & {stats.kind, stats.stored_kind}:
            cause = f"it has {describe_kind(*stats.kind)}, and the config expects {expected}"
            remedy = "Make the images alike, and run `init` on them"
            yield DataProblem(stats.sample.image, cause, remedy)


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
    labels_of = {}
    other_decoders = getattr(dataset, "other_decoders", {})
    for stats in samples:
        try:
            if not isinstance(dataset, SceneDataset):
                require_readable_by_mmseg(stats)
            if stats.mask is not None:
                path = stats.sample.image
                labels = other_decoders.get(path, decoder).classes_of(stats.mask)
                labels_of[path] = set(labels)
                labels = np.minimum(labels, len(classes)).tolist()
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
    problems = found.problems + problems
    is_benchmark = bool(dataset.METAINFO.get("classes"))
    return CheckResult(
        classes, samples, pixels.tolist(), problems, notes, index, labels_of, is_benchmark
    )


def config_problems(model: nn.Module, dataset: Any, metrics: Sequence) -> Iterator[DataProblem]:
    """Yield where the model, the data set and the metrics disagree about classes or void."""
    head = next((m for m in model.modules() if isinstance(m, BaseDecodeHead)), None)
    if head is None:
        return
    for member in filter(is_checkable, inner_datasets(dataset)):
        classes = len(member.metainfo.get("classes") or ())
        if head.num_classes != classes and (head.num_classes, classes) != (1, 2):
            cause = (
                f"the head has num_classes={head.num_classes} and the data has {classes} classes"
            )
            yield DataProblem("config", cause, "Make them equal")
        void = IGNORE_INDEX if isinstance(member, SceneDataset) else head.ignore_index
        voids = {type(p).__name__: getattr(p, "ignore_index", void) for p in (head, *metrics)}
        voids["seg_pad_val"] = getattr(model.data_preprocessor, "seg_pad_val", void)
        for name, value in voids.items():
            if value != void:
                cause = f"void is {void} in the loaded labels, and {name} takes it to be {value}"
                yield DataProblem("config", cause, f"Set it to {void}")


def check_data(model: nn.Module, dataset: Any) -> Iterator[CheckResult]:
    """Check each data set inside this one. One that is not of masks may have a ``check(model)``."""
    head = next((m for m in model.modules() if isinstance(m, BaseDecodeHead)), None)
    for member in inner_datasets(dataset):
        if hasattr(member, "check"):
            yield member.check(model)
        elif is_checkable(member):
            yield check_dataset(member, ignore_index=getattr(head, "ignore_index", IGNORE_INDEX))
