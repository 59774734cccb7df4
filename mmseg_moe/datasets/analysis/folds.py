"""Dealing images into folds, so that each can be scored by a model that never saw it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .groups import Group, connected_groups, cut_into_photos, label_values, random_rank
from .likeness import source_names
from .sample_stats import SampleStats

FOLDS = 4
MAX_SHARE = 0.5  # of the images, in one group
FoldNames = Sequence[Sequence[str]]


def _cut_into_stretches(samples: Sequence[SampleStats], group: Group) -> list[Group]:
    """For one video or a fixed camera, the best that can be done is to keep each stretch whole."""
    members = [samples[index] for index in group]
    photos = cut_into_photos(members, source_names(members))
    stretches: list[Group] = [[] for _ in range(FOLDS)]
    for place, photo in enumerate(photos):
        stretches[place * FOLDS // len(photos)] += [group[index] for index in photo]
    return list(filter(None, stretches))


def _groups_to_deal(samples: Sequence[SampleStats], related: np.ndarray) -> list[Group]:
    scored = np.array([not stats.model_labelled for stats in samples])
    groups = []
    for group in connected_groups(len(samples), related):
        if scored[group].sum() > MAX_SHARE * scored.sum():
            groups += _cut_into_stretches(samples, group)
        else:
            groups.append(group)
    return groups


def draw_folds(
    samples: Sequence[SampleStats], related: np.ndarray, seed: int, earlier: FoldNames = ()
) -> list[int]:
    """Each image's fold. The folds get like shares of the images, and of each label value.

    Args:
        related: See ``related_pairs``.
        earlier: The names in each fold of an earlier draw. They stay where they are.
    """
    sources = source_names(samples)
    fold_of = {name: fold for fold, names in enumerate(earlier) for name in names}
    groups = _groups_to_deal(samples, related)
    values = {group[0]: label_values(samples, group) for group in groups}
    totals = Counter(value for own in values.values() for value in own)
    held: list[Counter] = [Counter() for _ in range(FOLDS)]
    sizes = [0] * FOLDS
    folds = [0] * len(samples)

    def earlier_fold(group: Group) -> int | None:
        known = (fold_of.get(samples[index].sample.name) for index in group)
        return next((fold for fold in known if fold is not None), None)

    def hardest_first(group: Group) -> tuple:
        rarity = min((totals[value] for value in values[group[0]]), default=len(groups))
        return earlier_fold(group) is None, -len(group), rarity, random_rank(sources, group, seed)

    for group in sorted(groups, key=hardest_first):
        own = values[group[0]]
        fold = earlier_fold(group)
        if fold is None:
            crowding = [
                size / len(samples) + max((held[at][v] / totals[v] for v in own), default=0)
                for at, size in enumerate(sizes)
            ]
            fold = int(np.argmin(np.round(crowding, 9)))
        held[fold].update(own)
        for index in group:
            folds[index] = fold_of.get(samples[index].sample.name, fold)
            sizes[fold] += not samples[index].model_labelled
    return folds
