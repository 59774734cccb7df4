"""Groups of related images, which a split keeps together."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmseg_moe.utils.cache import text_digest

from .likeness import numbered_series
from .sample_stats import SampleStats

Group = list[int]


def connected_groups(count: int, pairs: Sequence | np.ndarray) -> list[Group]:
    edges = np.array(pairs, int).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(count, count))
    members = defaultdict(list)
    for index, group in enumerate(connected_components(graph, directed=False)[1].tolist()):
        members[group].append(index)
    return list(members.values())


def random_rank(sources: Sequence[str], group: Group, seed: int) -> float:
    """From 0 to 1, by the group's own name, so that other images do not move it."""
    name = min((sources[index] for index in group), key=lambda name: (len(name), name))
    return int(text_digest(seed, name)[:8], 16) / 16**8


def label_values(samples: Sequence[SampleStats], group: Group) -> set:
    masks = (samples[index].mask for index in group)
    return {value for mask in masks if mask for value in mask.names or mask.numbers or mask.colours}


def cut_into_photos(samples: Sequence[SampleStats], sources: Sequence[str]) -> list[Group]:
    """Each photo with its copies, from the ends of the numbered series towards their starts."""
    first_with: dict[str, int] = {}
    pairs = [
        (index, first_with.setdefault(mark, index))
        for index, stats in enumerate(samples)
        for mark in (sources[index], stats.digest)
    ]
    distance_from_end = {
        name: (place + 0.5) / len(series)
        for series in numbered_series(sources)
        for place, name in enumerate(reversed(series))
    }
    photos = connected_groups(len(samples), pairs)
    return sorted(photos, key=lambda photo: distance_from_end[sources[photo[0]]])
