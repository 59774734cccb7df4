"""The one score. The console, ``metrics.json``, the report, ``compare`` and the card show it."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.utils import file_digest, some

from .operating_points import describe_areas, operating_points, recommended_area, region_counts
from .pixel_counts import mean_iou, per_class
from .scored_image import ScoredImage
from .selection import Selection

RESAMPLES = 1000
OUT_OF_FOLD = "the training images, each by a model that never saw it"
OTHER_SETTINGS = "no images, with these settings"
_DETAILS = ("groups", "interval", "unmeasured", "caveats", "detail", "speed", "min_areas", "advice")
_ADVICE = "For one, run `mmseg-moe test` on labelled images that are new to it."


def rounded(value: float) -> float | None:
    """Return a figure for JSON, which has no NaN."""
    return round(float(value), 2) if math.isfinite(value) else None


def describe_figures(figures: Mapping[str, float]) -> str:
    """Return the figures that there are, in one line."""
    known = {name: value for name, value in figures.items() if math.isfinite(value)}
    return "  ".join(f"{name}: {value:.2f}" for name, value in known.items() if name != "time")


def resampled_mean_iou(counts: np.ndarray) -> np.ndarray:
    """Return the mIoU of resamples of N groups, from N×3×K counts. Equal N gives equal draws."""
    rng = np.random.default_rng(0)
    draws = rng.multinomial(len(counts), np.full(len(counts), 1 / len(counts)), RESAMPLES)
    totals = draws.astype(float) @ counts.reshape(len(counts), -1)
    return np.array([mean_iou(row.reshape(3, -1)) for row in totals])


def interval_around(figure: float, resampled: np.ndarray) -> list[float]:
    """Return the middle 95 %. A resample that lacks a class is shifted, so the figure is added."""
    low, high = np.nanpercentile(resampled, [2.5, 97.5])
    return [round(float(min(low, figure)), 2), round(float(max(high, figure)), 2)]


def sum_by_group(counts: np.ndarray, groups: Sequence[int]) -> np.ndarray:
    """From each image's counts to each group's."""
    numbers = np.unique(groups, return_inverse=True)[1]
    totals = np.zeros((numbers.max() + 1, *counts.shape[1:]), counts.dtype)
    np.add.at(totals, numbers, counts)
    return totals


@dataclass(frozen=True)
class Score:
    """How good a model's saved weights are, on the images that its record allows.

    Attributes:
        figures: ``mIoU`` and the other metrics, in percent. They are NaN where no honest figure
            exists. ``flattered_mIoU`` is then the figure on images that the model has seen.
            ``agreement`` is with a teacher, or with the model that was extended.
        scored_on: Which data they are from, in words.
        count, groups: How many images were scored, and how many groups those make.
        interval: The 95 % interval of the headline, from resampling the groups.
        unmeasured: The classes that could not be measured. They are in no mean.
        caveats: What else a reader should know.
        detail: The share of each image that the model looked at closely.
        speed: What prediction takes, and what that share gains and costs, in words.
        min_areas, advice: The least areas that these images recommend, by class, and their effect.
        classes, images: The figures of each, by name.
        left_out: For each image that was not scored, why.
    """

    figures: dict[str, float]
    scored_on: str = ""
    count: int = 0
    groups: int = 0
    interval: list[float] | None = None
    unmeasured: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    detail: float = 1.0
    speed: str = ""
    min_areas: dict[str, int] | None = None
    advice: str = ""
    classes: dict[str, dict] = field(default_factory=dict)
    images: dict[str, dict] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    @classmethod
    def absent(cls) -> "Score":
        """Return the score of a run that had nothing to validate on."""
        return cls({"mIoU": math.nan}, "no images")

    @property
    def headline(self) -> str | None:
        """The name of the figure that leads, if there is one."""
        names = sorted(self.figures, key=lambda name: (name != "mIoU", name != "agreement"))
        is_known = [name for name in names if math.isfinite(self.figures[name])]
        return next((name for name in is_known if name != "flattered_mIoU"), None)

    def class_noise(self) -> dict[str, float]:
        """Return twice the standard error of the IoU of each class that three images label."""
        noise = {}
        for name in self.classes:
            rows = [image["counts"].get(name, [0, 0, 0]) for image in self.images.values()]
            correct, predicted, labelled = np.array(rows, float).T
            union = predicted + labelled - correct
            if np.count_nonzero(labelled) >= 3:
                residuals = correct - union * correct.sum() / union.sum()
                noise[name] = float(200 * np.linalg.norm(residuals) / union.sum())
        return noise

    def withdrawn(self, count: int) -> "Score":
        """Return this score with no headline, since its ``count`` images have trained the model."""
        figures = dict.fromkeys(self.figures, math.nan)
        figures["flattered_mIoU"] = self.figures.get("mIoU", math.nan)
        caveat = (
            f"On the {count} image(s) here, which it has trained on, it has mIoU "
            f"{figures['flattered_mIoU']:.2f}, and that flatters it."
        )
        scored_on = "all the data" if self.scored_on == OUT_OF_FOLD else self.scored_on
        return Score(figures, scored_on, caveats=[caveat], left_out=self.left_out)

    def with_other_settings(self, detail: float) -> "Score":
        """Return what is known of the model once its detail or its operating point has changed."""
        caveat = (
            "It has not been scored with this detail and operating point, which `mmseg-moe test` "
            f"does. With those of its run, it has {self.headline} "
            f"{self.figures[str(self.headline)]:.2f} on {self.scored_on}."
        )
        kept: dict = dict(caveats=[caveat, *self.caveats], detail=detail, min_areas=self.min_areas)
        return Score({"mIoU": math.nan}, OTHER_SETTINGS, **kept)

    def sentences(self) -> list[str]:
        """Return all that must be said wherever the figures are shown."""
        sentences = []
        if self.headline is None and self.scored_on != OTHER_SETTINGS:
            sentences.append(f"This model has no honest score. {_ADVICE}")
        elif self.headline == "agreement":
            sentences.append(
                "The agreement is the mIoU against a model's labels, on images that this one never "
                f"saw. It is no score against people's labels. {_ADVICE}"
            )
        elif "agreement" in self.figures:
            sentences.append(
                "The score is of the classes that the data labels. The agreement is the share of "
                "the other pixels on which the old model's answer stands."
            )
        if self.unmeasured:
            names = some(self.unmeasured, 30)
            sentences.append(f"These classes could not be measured, and are in no mean: {names}.")
        return [*sentences, *self.caveats, *filter(None, [self.speed, self.advice])]

    def to_meta(self) -> dict:
        """Return what a checkpoint keeps. It names no file."""
        meta = {"scores": self.figures, "scored_on": self.scored_on, "scored_images": self.count}
        return {**meta, "score_details": {key: getattr(self, key) for key in _DETAILS}}

    @classmethod
    def from_meta(cls, meta: Mapping) -> "Score":
        """Read a checkpoint's ``meta``. An older format's score is withdrawn if it had a leak."""
        if not meta.get("scores"):
            return cls.absent()
        figures = {name: math.nan if v is None else v for name, v in meta["scores"].items()}
        where = meta.get("scored_on", "validation")
        score = cls(figures, where, meta.get("scored_images", 0), **meta.get("score_details", {}))
        provenance = Provenance.from_meta(meta)
        inherited = {image.digest for image in provenance.images if image.inherited}
        if "score_details" not in meta and provenance.held_out and provenance.held_out <= inherited:
            return score.withdrawn(score.count)
        return score

    def to_json(self) -> dict:
        """Return the content of ``metrics.json``."""
        figures = {name: rounded(value) for name, value in self.figures.items()}
        fields = {name: value for name, value in vars(self).items() if name != "figures"}
        return {**figures, "headline": self.headline, **fields, "notes": self.sentences()}

    @classmethod
    def from_json(cls, content: Mapping) -> "Score":
        """Read a ``metrics.json`` of any release."""
        fields = {name: content[name] for name in cls.__annotations__ if name in content}
        fields.setdefault("count", len(content["images"]))
        names = ("mIoU", "agreement", "flattered_mIoU", "aAcc", "mAcc", "fwIoU")
        figures = np.array([content.get(name) for name in names], float).tolist()
        return cls({n: v for n, v in zip(names, figures, strict=True) if n in content}, **fields)


def image_root(paths: Sequence[str]) -> str:
    """Return the folder from which a score names its images."""
    return os.path.commonpath([os.path.dirname(path) for path in paths])


def _class_rows(
    scored: Sequence[ScoredImage], totals: np.ndarray, classes: Sequence[str], measured: np.ndarray
) -> dict[str, dict]:
    correct, predicted, labelled = totals
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = {
            "IoU": per_class(totals)["IoU"],
            "precision": 100 * correct / predicted,
            "recall": 100 * correct / labelled,
            "Dice": 200 * correct / (predicted + labelled),
        }
    points = [image.points for image in scored]
    distances = [[i.distances[k] for i in scored if k in i.distances] for k in range(len(classes))]
    if any(distances):
        columns["HD95"] = np.array([np.mean(values or np.nan) for values in distances])
    return {
        name: {
            **{key: rounded(c[label]) if measured[label] else None for key, c in columns.items()},
            "pixels": int(labelled[label]),
            "regions": region_counts(points, label),
            "operating_points": operating_points(points, classes, label) if measured[label] else [],
        }
        for label, name in enumerate(classes)
    }


def with_recommended_areas(score: Score, scored: Sequence[ScoredImage]) -> Score:
    points = [image.points for image in scored]
    areas = {
        name: recommended_area(points, label, row["pixels"])
        for label, (name, row) in enumerate(score.classes.items())
        if row["operating_points"]
    }
    has_effect = max(areas.values(), default=1) > 1
    advice = describe_areas(score.classes, areas) if has_effect else ""
    return replace(score, min_areas=areas, advice=advice)


def _image_row(image: ScoredImage, counts: np.ndarray, group: int, classes: Sequence[str]) -> dict:
    rows = zip(classes, counts.T.tolist(), strict=True)
    return {
        "mIoU": rounded(mean_iou(counts)),
        "aAcc": rounded(100 - image.error),
        "sha256": file_digest(image.path)[:16] if os.path.isfile(image.path) else None,
        "group": group,
        "counts": {name: row for name, row in rows if any(row)},
    }


def score_images(
    scored: Sequence[ScoredImage],
    selection: Selection,
    classes: Sequence[str],
    metrics: Mapping[str, float],
    scored_on: str,
    claims: Sequence[int] | None = None,
) -> Score:
    """Make the score of the images that ``selection`` allowed.

    Args:
        metrics: The figures of the config's own evaluators.
        claims: For an extended model, the classes that people labelled. Elsewhere, ``scored`` has
            the model's own answers as labels.
    """
    scored = sorted(scored, key=lambda image: image.path)
    counts = np.stack([image.counts(len(classes)) for image in scored])
    totals = counts.sum(0)
    is_asked = np.isin(range(len(classes)), claims or range(len(classes)))
    measured = is_asked & totals.any(0) & ~np.isin(range(len(classes)), selection.unmeasured)
    counts = counts * measured
    headline = mean_iou(counts.sum(0))
    figures = {**metrics, "mIoU": round(headline, 2)}
    if claims:
        others = totals[:, ~is_asked].sum(1)
        agreement = round(100 * others[0] / max(others[2], 1), 2)
        figures = {"mIoU": figures["mIoU"], "agreement": agreement}
    elif selection.is_agreement:
        figures = {"mIoU": math.nan, "agreement": figures["mIoU"]}

    groups = [selection.groups.get(image.path, number) for number, image in enumerate(scored)]
    by_group = sum_by_group(counts, groups)
    has_interval = len(by_group) > 1 and math.isfinite(headline)
    root = image_root([image.path for image in scored])
    score = Score(
        figures={name: float(value) for name, value in figures.items()},
        scored_on=OUT_OF_FOLD if selection.is_out_of_fold else scored_on,
        count=len(scored),
        groups=len(by_group),
        interval=interval_around(headline, resampled_mean_iou(by_group)) if has_interval else None,
        unmeasured=[classes[label] for label in np.flatnonzero(is_asked & ~measured).tolist()],
        caveats=selection.caveats,
        classes=_class_rows(scored, totals, classes, measured),
        images={
            os.path.relpath(image.path, root): _image_row(image, of_image, group, classes)
            for image, of_image, group in zip(scored, counts, groups, strict=True)
        },
        left_out={os.path.relpath(path, root): why for path, why in selection.left_out.items()},
    )
    distances = [row["HD95"] for row in score.classes.values() if row.get("HD95") is not None]
    if distances:
        score.figures["HD95"] = round(float(np.mean(distances)), 2)
        missed = np.count_nonzero((counts[:, 2] > 0) & (counts[:, 1] == 0))
        note = f"HD95 leaves out the {missed} case(s) in which an image's class is wholly missed."
        score = replace(score, advice=note if missed else "")
    if selection.is_flattered:
        score = replace(score, figures={**metrics, "mIoU": round(headline, 2)})
        return score.withdrawn(score.count)
    if claims and not measured.any():
        return replace(score, figures={"mIoU": math.nan})
    return score
