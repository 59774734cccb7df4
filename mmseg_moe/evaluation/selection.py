"""Which images a score is made of, and why each of the others is left out.

The candidates are the images of the validation or test set. For a data folder those are its own
split, or else all images of the first folder, in folds. A further folder's images only train,
unless they correct a candidate's label. The index has already set aside the files that have no
labels, suggestions that nobody has saved, and copies of the folder's training images.

``select`` then takes the first of these rules that leaves an image:

1. Score the candidates that the model has never seen, by the whole model.
2. Score those to which a part of the model is blind, each by that part.
3. There is no honest score. All candidates are run, for a figure that is called flattered.

An image is seen if ``Provenance.match`` finds it. A mere likeness removes nothing, and becomes a
caveat. A model's uncorrected labels count only where there are no others, and the figure is then
called agreement. A public benchmark keeps its published split, unless much of it is seen.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from mmseg_moe.datasets.analysis.check import CheckResult
from mmseg_moe.datasets.analysis.groups import FOLDS, find_groups, in_fewer_than_two
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.datasets.problems import note_about
from mmseg_moe.datasets.provenance import SHORT_DIGEST, Matches, Provenance, blind_fold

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
        is_flattered: Whether rule 3 applies.
        is_agreement: Whether the labels are a model's.
        unmeasured: The classes that a blind part cannot have learnt.
        caveats: Sentences for whoever reads the score. They name no file, since cards show them.
    """

    folds: dict[str, int | None] = field(default_factory=dict)
    groups: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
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
        return notes


def select(
    checked: Sequence[CheckResult],
    provenance: Provenance,
    *,
    blind_parts: int = 0,
    is_benchmark: bool = False,
    trusts_labels: bool = False,
    copies: Collection[str] = (),
    most: int | None = None,
) -> Selection:
    """Apply the rules at the top of this file.

    Args:
        checked: The candidates' data sets.
        blind_parts: How many fold experts or cross-validation runs can be asked alone.
        trusts_labels: Take model-labelled files as people's, where the classes that count are.
        copies: The paths of confirmed copies of training images, which count as seen.
        most: Run only this many images.
    """
    candidates = [stats for result in checked for stats in result.samples]
    index = next((result.index for result in checked if result.index), None)
    left_out = _set_aside(index) if index else {}

    def keep_only(kept: list[SampleStats], reason: str) -> list[SampleStats]:
        others = set(map(_path, candidates)) - set(map(_path, kept))
        left_out.update(dict.fromkeys(sorted(others), reason))
        return kept

    by_people = [stats for stats in candidates if trusts_labels or not stats.model_labelled]
    candidates = keep_only(by_people or candidates, MODEL_LABELLED)

    matches = dict(zip(map(id, candidates), provenance.match(candidates), strict=True))
    new = [s for s in candidates if not matches[id(s)].same and s.sample.image not in copies]
    blind = [s for s in candidates if blind_parts and blind_fold(matches[id(s)].same) is not None]
    if is_benchmark and len(new) >= (1 - MAX_SEEN_IN_BENCHMARK) * len(candidates):
        new = candidates
    candidates = keep_only(new or blind or candidates, SEEN)
    is_flattered = not (new or blind)

    folds = dict.fromkeys(map(_path, candidates))
    unmeasured = []
    if blind and not new:
        folds = {_path(stats): blind_fold(matches[id(stats)].same) for stats in blind}
        unmeasured = _unmeasured(checked, folds, blind_parts)
    candidates = keep_only(evenly_spaced(candidates, most), NO_TIME)

    groups = find_groups(candidates, index.group_names if index else {})
    return Selection(
        folds={path: folds[path] for path in map(_path, candidates)},
        groups={_path(candidates[n]): number for number, group in enumerate(groups) for n in group},
        left_out=left_out,
        is_flattered=is_flattered,
        is_agreement=not by_people,
        unmeasured=unmeasured,
        caveats=[] if is_flattered else _caveats(candidates, folds, matches, provenance, index),
    )


def _path(stats: SampleStats) -> str:
    return full_path(stats.sample.image)


def _set_aside(index: DatasetIndex) -> dict[str, str]:
    used = {stats.sample.image for stats in index.samples}
    return {full_path(path): why for path, why in index.left_out.items() if path not in used}


def _unmeasured(
    checked: Sequence[CheckResult], folds: Mapping[str, int | None], parts: int
) -> list[int]:
    labels = {full_path(path): has for result in checked for path, has in result.labels.items()}
    by_part = [((fold or 0) % min(parts, FOLDS), labels[path]) for path, fold in folds.items()]
    return in_fewer_than_two(by_part, len(checked[0].classes))


def _caveats(
    scored: Sequence[SampleStats],
    folds: Mapping[str, int | None],
    matches: Mapping[int, Matches],
    provenance: Provenance,
    index: DatasetIndex | None,
) -> list[str]:
    """What we cannot rule out, and do not know either."""

    def has_learnt(stats: SampleStats, seen: list) -> bool:
        """Whether the part that predicts this image has learnt from one of ``seen``."""
        fold = folds[_path(stats)]
        return bool(seen) and (fold is None or blind_fold(seen) != fold)

    related = {id(stats) for stats in scored if has_learnt(stats, matches[id(stats)].alike)}
    in_split_groups = 0
    if index:
        every = index.samples
        is_scored = set(map(id, scored))
        for group in find_groups(every, index.group_names):
            members = [every[number] for number in group]
            seen = list(
                {i.blind_fold: i for s in members for i in provenance.with_pixels_of(s)}.values()
            )
            split = [id(s) for s in members if id(s) in is_scored and has_learnt(s, seen)]
            in_split_groups += len(split)
            related.difference_update(split)
    caveats = []
    if in_split_groups:
        caveats.append(
            f"{in_split_groups} scored image(s) resemble training images or share a group with "
            "them, which may flatter the model."
        )
    if related:
        caveats.append(
            f"{len(related)} scored image(s) resemble images that the model has trained on, which "
            "may flatter it."
        )
    if any(stats.digest[:SHORT_DIGEST] in provenance.chosen_by for stats in scored):
        caveats.append("These images also chose the checkpoint, so new ones may score lower.")
    if not provenance.is_complete:
        caveats.append(
            "What the model has seen is unknown, in part or whole: it comes from weights or "
            "labels that have no record."
        )
    return caveats
