"""Groups: the images that must not be split between training and scoring.

Copies of one photo are a group, and so are images that look alike, neighbouring frames, and the
images that have one group name, such as a patient's folder. One splitter deals groups into
folds, and a hold-out is one of those.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmseg_moe.utils import InputError, text_digest

from ..folder_scan import FolderScan
from .likeness import look_alike_pairs, numbered_series, source_names
from .sample_stats import SampleStats

FOLDS = 4
MAX_SHARE = 0.5  # of the images, in one group that rests on likeness
Group = list[int]
Pair = tuple[int, int]


def _connected(count: int, pairs: Sequence[Pair]) -> list[Group]:
    edges = np.array(pairs, int).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(count, count))
    members = defaultdict(list)
    for index, group in enumerate(connected_components(graph, directed=False)[1].tolist()):
        members[group].append(index)
    return list(members.values())


def _pairs_sharing(keys: Iterable[str | None]) -> list[Pair]:
    first_with: dict[str, int] = {}
    return [(index, first_with.setdefault(key, index)) for index, key in enumerate(keys) if key]


def _cut_into_stretches(photos: list[Group], sources: Sequence[str]) -> list[Group]:
    """For one video or a fixed camera, the best that can be done is to keep each stretch whole."""
    distance_from_end = {
        name: (place + 0.5) / len(series)
        for series in numbered_series([sources[photo[0]] for photo in photos])
        for place, name in enumerate(reversed(series))
    }
    photos = sorted(photos, key=lambda photo: distance_from_end[sources[photo[0]]])
    stretches: list[Group] = [[] for _ in range(FOLDS)]
    for place, photo in enumerate(photos):
        stretches[place * FOLDS // len(photos)] += photo
    return list(filter(None, stretches))


def find_groups(samples: Sequence[SampleStats], names: Mapping[str, str]) -> list[Group]:
    """Return each group's indices in ``samples``.

    Args:
        names: The group name of each image that has one, by its path.
    """
    if not samples:
        return []
    sources = source_names(samples)
    certain = _pairs_sharing(sources) + _pairs_sharing(stats.digest for stats in samples)
    certain += _pairs_sharing(names.get(stats.sample.image) for stats in samples)
    certain_groups = _connected(len(samples), certain)
    groups = []
    for group in _connected(len(samples), certain + look_alike_pairs(samples, sources)):
        if len(group) <= MAX_SHARE * len(samples):
            groups.append(group)
            continue
        members = set(group)
        parts = [part for part in certain_groups if part[0] in members]
        groups += parts if names else _cut_into_stretches(parts, sources)
    return groups


def label_values(samples: Iterable[SampleStats]) -> set:
    """Return the mask values and the shapes' names that these images have."""
    masks = [stats.mask for stats in samples if stats.mask]
    return {value for mask in masks for value in mask.names or mask.numbers or mask.colours}


def _subfolders(scan: FolderScan) -> dict[str, list[str]]:
    """Each image's folders, less those that name a split or that hold every image."""
    folders = {}
    for stats in scan.samples:
        *parents, _ = scan.folder.name(stats.sample.image).split("/")
        kept = [name for name in parents if not scan.folder.split_names.find(name)]
        folders[stats.sample.image] = kept
    shared = set.intersection(*map(set, folders.values()))
    return {path: [name for name in names if name not in shared] for path, names in folders.items()}


def _values_in_one_group(scan: FolderScan, names: Mapping[str, str]) -> set:
    holders = defaultdict(set)
    for stats, source in zip(scan.samples, source_names(scan.samples), strict=True):
        for value in label_values([stats]):
            holders[value].add(names.get(stats.sample.image, source))
    return {value for value, groups in holders.items() if len(groups) == 1}


def _default_names(scan: FolderScan) -> dict[str, str]:
    """The highest level of subfolders that can fill the folds and leaves every class measurable."""
    subfolders = {path: names for path, names in _subfolders(scan).items() if names}
    classes = {name.casefold() for name in scan.class_names}
    for depth in range(1, 1 + max(map(len, subfolders.values()), default=0)):
        names = {path: "/".join(folders[:depth]) for path, folders in subfolders.items()}
        distinct = set(names.values())
        names_a_class = any(name.rpartition("/")[2].casefold() in classes for name in distinct)
        if len(distinct) < FOLDS or names_a_class:
            continue
        if _values_in_one_group(scan, names) <= _values_in_one_group(scan, {}):
            return names
    return {}


def group_names(scan: FolderScan) -> dict[str, str]:
    """Return the group name of each image that has one, by ``--group-by`` or by its folder."""
    rule = scan.options.group_by
    if not rule:
        return _default_names(scan)
    if rule == "folder":
        return {path: "/".join(names) for path, names in _subfolders(scan).items() if names}
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise InputError(f"--group-by takes `folder` or a regular expression: {error}") from error
    names = {}
    for stats in scan.samples:
        match = pattern.search(scan.folder.name(stats.sample.image))
        if match and match[0]:
            names[stats.sample.image] = "/".join(filter(None, match.groups())) or match[0]
    return names


HALF_WEIGHT = 0.5  # a short cross-validation leaves out folds 0 and 2, and then 1 and 3


def deal_folds(
    samples: Sequence[SampleStats], groups: Sequence[Group], seed: int, settled: Mapping[str, int]
) -> dict[str, int]:
    """Return each image's fold, by its path. Folds get like shares of the images and the classes.

    Args:
        settled: The images that have a fold already. They keep it, and their groups follow them.
    """
    sources = source_names(samples)
    paths = [stats.sample.image for stats in samples]
    values = {group[0]: label_values(samples[index] for index in group) for group in groups}
    totals = Counter(value for of_group in values.values() for value in of_group)
    held: list[Counter] = [Counter() for _ in range(FOLDS)]
    sizes = [0] * FOLDS

    def settled_fold(group: Group) -> int | None:
        return next((settled[paths[index]] for index in group if paths[index] in settled), None)

    def hardest_first(group: Group) -> tuple:
        rarity = min((totals[value] for value in values[group[0]]), default=len(groups))
        # The order among equals goes by name, so that other images do not change it.
        name = min((sources[index] for index in group), key=lambda name: (len(name), name))
        return settled_fold(group) is None, -len(group), rarity, text_digest(seed, name)

    def crowding(fold: int, group: Group) -> float:
        partner = held[(fold + FOLDS // 2) % FOLDS]
        shares = [
            (held[fold][value] + HALF_WEIGHT * partner[value]) / totals[value]
            for value in values[group[0]]
        ]
        return sizes[fold] / len(samples) + max(shares, default=0)

    folds = {}
    for group in sorted(groups, key=hardest_first):
        fold = settled_fold(group)
        if fold is None:
            fold = int(np.argmin([round(crowding(fold, group), 9) for fold in range(FOLDS)]))
        held[fold].update(values[group[0]])
        sizes[fold] += len(group)
        folds.update({paths[index]: settled.get(paths[index], fold) for index in group})
    return folds


def in_fewer_than_two(parts: Iterable[tuple[int, Iterable[int]]], classes: int) -> list[int]:
    """Return the classes that folds cannot measure: the model that scores them never learnt them.

    Args:
        parts: For each image, the model that is blind to it, and the classes in its labels.
    """
    holders = defaultdict(set)
    for part, labels in parts:
        for label in labels:
            holders[label].add(part)
    return [label for label in range(classes) if len(holders[label]) < 2]
