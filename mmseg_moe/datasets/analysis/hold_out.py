"""Holding out a fifth of the images for validation, as ``extend`` and ``distill`` do."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from .groups import Group, connected_groups, cut_into_photos, label_values, random_rank
from .likeness import source_names
from .sample_stats import SampleStats

VAL_SHARE = 0.2
MIN_SHARE = 0.12
MAX_SHARE = 0.5
Sides = Mapping[str, Sequence[str]]


def _choose_groups(samples: Sequence[SampleStats], groups: list[Group]) -> set[int]:
    """About a fifth of the images, from the earliest groups that fit.

    A label value is held out if two groups have it, and always stays in training.
    """
    target = VAL_SHARE * len(samples)
    limit = max(1, MAX_SHARE * len(samples))
    values = [label_values(samples, group) for group in groups]
    totals = Counter(value for own in values for value in own)
    in_training = totals.copy()
    held: set[int] = set()

    def hold(number: int, max_size: float) -> bool:
        group = groups[number]
        is_spare = all(in_training[value] > 1 for value in values[number])
        if group[0] in held or not is_spare or len(held) + len(group) > max_size:
            return False
        held.update(group)
        in_training.subtract(values[number])
        return True

    def hold_first(numbers: Iterable[int], max_size: float) -> bool:
        return any(hold(number, max_size) for number in numbers)

    def smallest_first(numbers: Iterable[int]) -> list[int]:
        return sorted(numbers, key=lambda number: len(groups[number]))

    for value in sorted(totals, key=lambda value: (totals[value], str(value))):
        if in_training[value] == totals[value]:
            holders = [number for number, own in enumerate(values) if value in own]
            if not hold_first(holders, 1.25 * target):
                hold_first(smallest_first(holders), limit)
    for number, group in enumerate(groups):
        hold(number, min(limit, target + len(group) / 2))
    if len(held) < MIN_SHARE * len(samples):  # a few long sequences, of which one will do
        hold_first(smallest_first(range(len(groups))), limit)
    return held


def hold_out(
    samples: Sequence[SampleStats], related: np.ndarray, seed: int, sides: Sides | None
) -> set[int]:
    """The indices for validation.

    Args:
        related: See ``related_pairs``.
        sides: The names in ``train`` and in ``val`` of an earlier draw. They stay where they are.
    """
    sources = source_names(samples)
    groups = connected_groups(len(samples), related)
    side_of = {name: side for side, names in (sides or {}).items() for name in names}
    earlier = [side_of.get(stats.sample.name) for stats in samples]
    if {"train", "val"} <= set(earlier):
        held = {index for index, side in enumerate(earlier) if side == "val"}
        for group in groups:
            settled = {earlier[index] for index in group} - {None}
            is_drawn = not settled and random_rank(sources, group, seed) < VAL_SHARE
            if is_drawn or settled == {"val"}:
                held.update(group)
        return held

    groups.sort(key=lambda group: random_rank(sources, group, seed))
    held = _choose_groups(samples, groups)
    if len(held) < MIN_SHARE * len(samples):  # most images are related, as from a fixed camera
        held = _choose_groups(samples, cut_into_photos(samples, sources))
    return held or {len(samples) - 1}
