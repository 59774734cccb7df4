"""Which images a score is made of, and why each of the others is left out.

The candidates are the images of the validation or test set. For a data folder those are its own
split, or else all images of the first folder, in folds. A further folder's images only train. If
one is a candidate with a corrected label, that label is scored in place of the first folder's. The
index has already set aside files without labels, the outlines of ``suggest`` that nobody has saved,
and copies of the folder's training images.

An image is *seen* if it has trained the model, or any model that this one started or learnt from.
It is recognised by its pixels, or by its look and its labels together, so it stays seen when it is
saved again, resized or flipped. One that only looks alike is not seen, and becomes a caveat.

``select`` takes the first of these rules that leaves an image:

1. Score the unseen candidates, by the whole model.
2. Score those to which a part of the model is blind, each by that part. A part is a fold expert or
   a cross-validation run, and is not blind to an image that reached it through a parent.
3. There is no honest score. All candidates are run, for a figure that is called flattered.

A model's uncorrected labels count only where there are no others, and the figure is then called
agreement. A public benchmark keeps its published split, unless much of it is seen. A run that is
short of time scores an evenly spaced part.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mmseg_moe.datasets.analysis.check import CheckResult
from mmseg_moe.datasets.analysis.copies import find_copies
from mmseg_moe.datasets.analysis.groups import find_groups, in_fewer_than_two
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.datasets.problems import note_about
from mmseg_moe.datasets.provenance import (
    Matches,
    Provenance,
    blind_fold,
    short_digests,
)
from mmseg_moe.utils import text_digest

from .scored_image import full_path

MAX_SEEN_IN_BENCHMARK = 0.02  # a share; published splits have a few duplicates
# Each continues "These images ...".
SEEN = "have trained this model already"
MODEL_LABELLED = "are model-labelled"
NO_TIME = "are left for `test`, to fit the time"


@dataclass(frozen=True)
class Selection:
    """What a validation or a test runs. Images go by ``full_path``.

    Attributes:
        folds: The images to run, each with the fold of the part that predicts it. ``None`` means
            the whole model.
        groups: Each one's group, over which the interval is drawn.
        left_out: For each other image, why.
        related: The scored images that resemble seen ones, or share a group with them.
        digest: It changes whenever the images, their labels or this choice do.
        is_flattered: Whether rule 3 applies.
        is_agreement: Whether the labels are a model's.
        unmeasured: The classes that a blind part cannot have learnt.
        caveats: Sentences for whoever reads the score. They name no file, since cards show them.
    """

    folds: dict[str, int | None] = field(default_factory=dict)
    groups: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    related: list[str] = field(default_factory=list)
    digest: str = ""
    is_flattered: bool = False
    is_agreement: bool = False
    unmeasured: list[int] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def is_out_of_fold(self) -> bool:
        return any(fold is not None for fold in self.folds.values())

    def notes(self) -> list[str]:
        """Return sentences that name the images that the model's record leaves out."""
        notes = []
        for reason in (SEEN, MODEL_LABELLED):
            paths = [path for path, why in self.left_out.items() if why == reason]
            notes += note_about(paths, f"image(s) are not scored, since they {reason}")
        return notes + note_about(self.related, "scored image(s) resemble training images")


def samples_of(checked: Sequence[CheckResult]) -> list[SampleStats]:
    return [stats for result in checked for stats in result.samples]


def index_of(checked: Sequence[CheckResult]) -> DatasetIndex | None:
    return next((result.index for result in checked if result.index), None)


def select(
    checked: Sequence[CheckResult],
    provenance: Provenance,
    train: Sequence[CheckResult] = (),
    blind_parts: int = 0,
    most: int | None = None,
    trusts_labels: bool = False,
) -> Selection:
    """Apply the rules at the top of this file. Data that is not images and masks is scored whole.

    Args:
        checked: The candidates' data sets.
        train: The training data, where it is at hand. A confirmed copy of its images is seen too.
        blind_parts: How many fold experts or cross-validation runs can be asked alone.
        most: Run only this many images.
        trusts_labels: Score model-labelled files too: in ``extend``, people drew the new classes.
    """
    samples = {full_path(stats.sample.image): stats for stats in samples_of(checked)}
    if not samples or not all(stats.sample.label for stats in samples.values()):
        return Selection()
    index = index_of(checked)
    is_benchmark = any(result.is_benchmark for result in checked)
    left_out = {full_path(path): why for path, why in (index.left_out if index else {}).items()}
    left_out = {path: why for path, why in left_out.items() if path not in samples}
    candidates = list(samples)

    def keep_only(kept: list[str], reason: str) -> None:
        left_out.update(dict.fromkeys(sorted(set(candidates).difference(kept)), reason))
        candidates[:] = kept

    by_people = [path for path in candidates if trusts_labels or not samples[path].model_labelled]
    keep_only(by_people or candidates, MODEL_LABELLED)

    matches = dict(zip(samples, provenance.match(samples.values()), strict=True))
    new = [path for path in candidates if not matches[path].same]
    if not (index or is_benchmark):  # an index has left its copies out
        copies = find_copies([samples[path] for path in new], samples_of(train))
        new = [path for number, path in enumerate(new) if number not in copies]
    if is_benchmark and len(new) >= (1 - MAX_SEEN_IN_BENCHMARK) * len(candidates):
        new = list(candidates)
    blind = {}
    if blind_parts and not new:
        folds = {path: blind_fold(matches[path].same) for path in candidates}
        blind = {path: fold for path, fold in folds.items() if fold is not None}
    keep_only(new or list(blind) or candidates, SEEN)
    keep_only(evenly_spaced(candidates, most), NO_TIME)

    scored = [samples[path] for path in candidates]
    folds = {path: blind.get(path) for path in candidates}
    groups = find_groups(scored, index.group_names if index else {})
    related = _related(folds, matches, provenance, index) if new or blind else []
    labels = {full_path(path): has for result in checked for path, has in result.labels.items()}
    parts = [(fold % blind_parts, labels.get(path, ())) for path, fold in blind.items()]
    caveats = _caveats(scored, len(related), provenance)
    contents = [(stats.digest, stats.label_digest) for stats in scored]
    return Selection(
        folds=folds,
        groups={candidates[n]: number for number, group in enumerate(groups) for n in group},
        left_out=left_out,
        related=related,
        digest=text_digest(contents, [r.pixels for r in checked], list(blind.values()), caveats),
        is_flattered=not (new or blind),
        is_agreement=not by_people,
        unmeasured=in_fewer_than_two(parts, len(checked[0].classes)) if blind else [],
        caveats=caveats,
    )


def _related(
    folds: Mapping[str, int | None],
    matches: Mapping[str, Matches],
    provenance: Provenance,
    index: DatasetIndex | None,
) -> list[str]:
    """The scored images whose predictor has learnt from a look-alike, or from their group."""
    relatives = {path: list(matches[path].alike) for path in folds}
    every = index.samples if index else []
    for group in find_groups(every, index.group_names if index else {}):
        seen = {i.blind_fold: i for n in group for i in provenance.with_pixels_of(every[n])}
        for number in group:
            relatives.get(full_path(every[number].sample.image), []).extend(seen.values())
    return [
        path
        for path, seen in relatives.items()
        if seen and (folds[path] is None or blind_fold(seen) != folds[path])
    ]


def _caveats(scored: Sequence[SampleStats], related: int, provenance: Provenance) -> list[str]:
    """What may raise the figure, though we do not know that it does."""
    caveats = []
    if related:
        caveats.append(
            f"{related} scored image(s) resemble training images or share a group with them, "
            "which may flatter the model."
        )
    if short_digests(scored) & provenance.chosen_by:
        caveats.append("These images also chose the checkpoint, so new ones may score lower.")
    if not provenance.is_complete:
        caveats.append(
            "What the model has seen is unknown, in part or whole: it comes from weights or "
            "labels that have no record."
        )
    return caveats
