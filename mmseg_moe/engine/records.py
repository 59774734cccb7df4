"""What a run's weights will have seen, and so what its validation or its test may score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmseg_moe.checkpoint import Checkpoint
from mmseg_moe.datasets.analysis.check import CheckResult
from mmseg_moe.datasets.analysis.copies import find_copies
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.provenance import SHORT_DIGEST, Provenance, labellers
from mmseg_moe.evaluation.selection import Selection, select


def inherited_from(start: Checkpoint | None, teacher: Checkpoint | None = None) -> Provenance:
    """Return what a new run takes over from its starting weights and from its teacher."""
    record = Provenance()
    if start:
        record |= Provenance.from_meta(start.meta).as_parent()
    if teacher:
        record |= Provenance.from_meta(teacher.meta).as_parent().without_blind_folds()
    return record


def samples_of(checked: Sequence[CheckResult]) -> list[SampleStats]:
    return [stats for result in checked for stats in result.samples]


def digests_of(samples: Sequence[SampleStats]) -> frozenset[str]:
    return frozenset(stats.digest[:SHORT_DIGEST] for stats in samples)


def after_training(
    before: Provenance, train: Sequence[CheckResult], has_teacher: bool
) -> Provenance:
    """Add the training images, each with its fold, and what their labellers have seen."""
    index = next((result.index for result in train if result.index), None)
    samples = samples_of(train)
    record = before | Provenance.of_training(samples, index.folds if index else {})
    for labeller in set(labellers(samples).values()):
        if labeller.is_complete or not has_teacher:  # a teacher's own record is in `before`
            record |= labeller
    if index and index.folds:
        # Earlier releases trained on predictions that came from the scored images.
        unused = [
            s for scan in index.scans for s in scan.samples if s.sample.image in index.left_out
        ]
        leaked = [s for s in unused if s.model_labelled and before.with_pixels_of(s)]
        if any(not image.look for s in leaked for image in before.with_pixels_of(s)):
            record |= Provenance.of_training(index.scored, {}).as_parent()
    return record


def with_validation(record: Provenance, val: Sequence[CheckResult], chooses: bool) -> Provenance:
    """Note the images that are held out. ``chooses`` is whether they choose the checkpoint."""
    held_out = samples_of(val)
    chosen_by = digests_of(held_out) if chooses else frozenset()
    for index in (result.index for result in val if result.index):
        held_out += index.splits["val"] + index.splits["test"]
    return replace(record, held_out=digests_of(held_out), chosen_by=record.chosen_by | chosen_by)


def select_for(
    checked: Sequence[CheckResult], record: Provenance, train: Sequence[CheckResult], **rules: Any
) -> Selection:
    """Run ``select`` on data sets of images and masks. Any other kind is scored whole."""
    samples = samples_of(checked)
    if not samples or not all(stats.sample.label for stats in samples):
        return Selection()
    is_benchmark = any(result.is_benchmark for result in checked)
    copies = set()
    if not (is_benchmark or any(result.index for result in checked)):  # an index has looked
        copies = {
            samples[number].sample.image for number in find_copies(samples, samples_of(train))
        }
    return select(checked, record, is_benchmark=is_benchmark, copies=copies, **rules)
