"""Keeping what a model has trained on out of its validation."""

from collections.abc import Sequence, Set

from mmseg_moe.datasets.analysis.copies import find_copies
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.problems import note_about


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
        "trained the model that this run starts from": {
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
        notes += note_about(images, f"validation image(s) {cause}, {outcome}")
    return kept or list(val)
