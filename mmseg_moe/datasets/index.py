"""What a data folder holds, in the terms of a config."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmseg_moe.utils.errors import InputError
from mmseg_moe.visualization.label_maps import distinct_colours

from .analysis.sample_stats import SampleStats, read_sample_stats
from .analysis.splits import divide
from .class_mapping import Mapping, name_classes
from .formats import read_labels
from .io.masks import Value
from .io.raster import describe_kind
from .io.tiff import is_tiff
from .mask_decoder import MaskDecoder
from .problems import DataProblem, raise_problems
from .samples import FoundSamples


@dataclass(frozen=True)
class Reading:
    """The user's word on how to read the data, where it cannot speak for itself."""

    classes: Sequence[str] | None = None
    mask_values: Sequence[Sequence[Value]] | None = None
    void: Sequence[Value] = ()
    mask_suffix: str = ""
    images: str = ""
    exif: str = "auto"
    seed: int = 0

    def dataset_settings(self) -> dict:
        defaults = vars(Reading())
        keys = ("mask_suffix", "images", "exif", "seed")
        return {key: getattr(self, key) for key in keys if getattr(self, key) != defaults[key]}


@dataclass
class Description:
    """Attributes:
    kind: The images' bands and depth; ``None`` for photos.
    colours, given_scaling: A trained model's, where the data is for one.
    """

    root: Path
    reading: Reading
    found: FoundSamples
    facts: list[SampleStats]
    classes: list[str]
    mask_values: Mapping
    kind: tuple[int, str] | None
    splits: dict[str, list[SampleStats]] = field(default_factory=dict)
    colours: list[list[int]] | None = None
    given_scaling: dict | None = None

    @property
    def palette(self) -> list[list[int]]:
        if self.colours:
            return self.colours
        colours = {name: list(v) for v, name in self.mask_values if isinstance(v, tuple)}
        if all(name in colours for name in self.classes):
            return [colours[name] for name in self.classes]
        return distinct_colours(len(self.classes))

    def by_class(self, facts: Sequence[SampleStats]) -> tuple[np.ndarray, np.ndarray]:
        """Images×classes: the pixels, and the length of their borders."""
        coding, count = MaskDecoder.from_values(self.mask_values, self.classes), len(self.classes)
        table = np.zeros((2, len(facts), count + 1))
        for row, item in enumerate(facts):
            assert item.mask is not None
            labels = np.minimum(coding.classes_of(item.mask), count)
            np.add.at(table[0, row], labels, item.mask.counts)
            np.add.at(table[1, row], labels, item.outlines)
        return table[0, :, :count], table[1, :, :count]

    def sides(self) -> dict | None:
        """The split that we chose, if the data had none."""
        if (
            self.splits["val"][0].sample.split == "val"
            and self.splits["train"][0].sample.split != "val"
        ):
            return None
        return {side: [item.sample.name for item in self.splits[side]] for side in ("val", "train")}

    def scaling(self) -> dict | None:
        """Each band's range over the training images, less the most extreme of them."""
        if self.kind is None or self.given_scaling:
            return self.given_scaling
        bands, depth = self.kind
        ranges = np.array([item.ranges[:bands] for item in self.splits["train"] if item.ranges])
        if not len(ranges):
            raise_problems(
                [DataProblem(self.root, "every pixel of its images is no data", "Check them")]
            )
        limits = np.percentile(ranges[..., 0], 5, axis=0), np.percentile(ranges[..., 1], 95, axis=0)
        rounded = [[float(f"{value:.6g}") for value in pair] for pair in zip(*limits, strict=True)]
        return {"type": "ScaleBands", "depth": depth, "ranges": rounded}

    def loaders(self) -> tuple[dict, list[dict]]:
        """The step that ``MMSegInferencer`` looks for, and those that read an image."""
        if (scaling := self.scaling()) is None:
            return {"type": "LoadImageFromFile"}, [{"type": "LoadSceneImage"}]
        backend = (
            {"imdecode_backend": "tifffile"}
            if is_tiff(self.facts[0].sample.image)
            else {"color_type": "unchanged"}
        )
        return {"type": "LoadImageFromFile", **backend}, [{"type": "LoadSceneBands"}, scaling]


def _common_kind(
    facts: Sequence[SampleStats], problems: list[DataProblem]
) -> tuple[int, str] | None:
    kinds = Counter(item.kind for item in facts)
    if (3, "8-bit") in kinds and kinds.keys() <= {(1, "8-bit"), (3, "8-bit")}:
        return None
    # Where some images' alpha holds measurements, it is a band in all of them.
    stored = Counter((item.kind[0] + item.transparency, item.kind[1]) for item in facts)
    if len(kinds) > 1 and len(stored) == 1:
        return next(iter(stored))
    kind = kinds.most_common(1)[0][0]
    for item in (item for item in facts if item.kind != kind):
        cause = f"it has {describe_kind(*item.kind)}, and most images have {describe_kind(*kind)}"
        problems.append(DataProblem(item.sample.image, cause, "Make them all alike"))
    return kind


def read_data(data: str | Path, reading: Reading) -> tuple[FoundSamples, list[SampleStats]]:
    """Every readable sample. The others are among the problems."""
    found = read_labels(data, reading.mask_suffix, reading.images)
    facts, problems = read_sample_stats(found.samples, reading.exif)
    found.problems += problems
    if not facts:
        raise_problems(found.problems)
    return found, facts


def describe(data: str | Path, reading: Reading, strict: bool = True) -> Description:
    """``strict`` refuses data with any problem."""
    found, facts = read_data(data, reading)
    kind = _common_kind(facts, found.problems)
    masks = [item.mask for item in facts if item.mask]
    if strict:
        raise_problems(found.problems)
    try:
        classes, values = name_classes(
            found, masks, reading.classes, reading.mask_values, reading.void
        )
    except InputError:
        raise_problems(found.problems)  # a file that could not be read may be the cause
        raise
    result = Description(Path(data).expanduser(), reading, found, facts, classes, values, kind)
    if strict or len(facts) > 1:
        result.splits = divide(facts, reading.seed, None, found.notes)
    return result
