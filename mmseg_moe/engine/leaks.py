"""Keeping what a model has trained on out of its scores."""

from collections.abc import Sequence, Set
from typing import Any

from torch import nn

from mmseg_moe.checkpoint import Checkpoint
from mmseg_moe.datasets import LabelledFolder
from mmseg_moe.datasets.analysis.check import is_checkable
from mmseg_moe.datasets.analysis.copies import find_copies
from mmseg_moe.datasets.analysis.likeness import RELATED, similar_pairs
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.problems import note_about
from mmseg_moe.datasets.wrappers import OUT_OF_FOLD
from mmseg_moe.models import FoldExpertsHead

from .check_data import check_data


def without_leaks(
    val: Sequence[SampleStats], train: Sequence[SampleStats], trained_on: Set[str], notes: list[str]
) -> list[SampleStats]:
    """``val`` less the images that would flatter the model, unless that would leave none.

    Args:
        trained_on: The start of the digest of each image that the starting weights have seen.
    """
    copies = find_copies(val, train)
    leaks = {
        "are copies of training images": copies,
        "have trained this model already": {
            number for number, stats in enumerate(val) if stats.digest[:8] in trained_on
        }
        - copies,
        "are model-labelled": {number for number, stats in enumerate(val) if stats.model_labelled},
    }
    leaked = set().union(*leaks.values())
    kept = [stats for number, stats in enumerate(val) if number not in leaked]
    outcome = (
        "and are left out" if kept else "and there are no others, so the scores flatter the model"
    )
    for cause, numbers in leaks.items():
        images = [val[number].sample.image for number in sorted(numbers)]
        notes += note_about(images, f"scored image(s) {cause}, {outcome}")
    if kept and train:
        similar = sorted({pair.first for pair in similar_pairs(kept, train, RELATED)})
        images = [kept[number].sample.image for number in similar]
        notes += note_about(
            images, "scored image(s) resemble training images, which may flatter the model"
        )
    return kept or list(val)


def _samples_of(model: nn.Module, dataset: Any) -> list[SampleStats]:
    return [stats for result in check_data(model, dataset) for stats in result.samples]


def score_by_blind_experts(model: nn.Module, dataset: Any, checkpoint: Checkpoint) -> set[str]:
    """Where a model has trained on all of a test set, give each image to the expert that has not.

    Returns:
        The start of the digest of each image that is then no leak.
    """
    if not isinstance(dataset, LabelledFolder):
        return set()
    dataset.folds = {}  # those of the config may not be the checkpoint's
    samples = dataset.read_samples()[0]
    trained_on = {mark[:8] for mark in checkpoint.trained_on}
    has_experts = isinstance(getattr(model, "decode_head", None), FoldExpertsHead)
    if not has_experts or any(stats.digest[:8] not in trained_on for stats in samples):
        return set()
    folds = dict(checkpoint.meta.get("folds", {}))
    for mark in checkpoint.meta.get("inherited_fingerprint", ()):
        folds.pop(mark[:8], None)
    dataset.folds = {s.sample.image: folds[s.digest[:8]] for s in samples if s.digest[:8] in folds}
    return set(folds)


def note_on_true_score(dataset: Any, checkpoint: Checkpoint) -> list[str]:
    """For a test on images that a cross-validated model has all trained on."""
    score = checkpoint.meta.get("scores", {}).get("mIoU")
    is_known = checkpoint.meta.get("scored_on") == OUT_OF_FOLD and score is not None
    if not (is_known and isinstance(dataset, LabelledFolder)) or dataset.folds:
        return []
    trained_on = {mark[:8] for mark in checkpoint.trained_on}
    if any(stats.digest[:8] not in trained_on for stats in dataset.read_samples()[0]):
        return []
    return [f"For new images, expect less: its cross-validation gave mIoU {score:.2f}"]


def indices_to_score(
    model: nn.Module, val: Any, train: Any, trained_on: Set[str]
) -> tuple[list[int] | None, list[str]]:
    """The indices in ``val`` to score, if not all, and notes on the others.

    A public benchmark keeps its published split.
    """
    notes: list[str] = []
    if not is_checkable(val) or val.METAINFO.get("classes"):
        return None, notes
    samples = _samples_of(model, val)
    training = _samples_of(model, train)
    if training and isinstance(
        val, LabelledFolder
    ):  # it has left out the copies of its own training images
        own = {stats.sample.image for stats in val.index.splits["train"]}
        training = [stats for stats in training if stats.sample.image not in own]
    kept = without_leaks(samples, training, trained_on, notes)
    left_out = {stats.sample.image for stats in samples} - {stats.sample.image for stats in kept}
    if not left_out:
        return None, notes
    paths = (val.get_data_info(index)["img_path"] for index in range(len(val)))
    return [index for index, path in enumerate(paths) if path not in left_out], notes
