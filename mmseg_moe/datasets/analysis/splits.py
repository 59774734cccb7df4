"""Choosing validation images, so that none of them leaks into training."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import text_digest

from ..problems import note_about
from .duplicates import copies, links, natural_order, source_name
from .sample_stats import SampleStats

VAL_SHARE, MIN_SHARE, MAX_SHARE = 0.2, 0.1, 0.4
Sides = Mapping[str, Sequence[str]]


def _groups(facts: Sequence[SampleStats]) -> list[list[int]]:
    pairs = np.array(links(facts), int).reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(facts),) * 2)
    members: dict[int, list[int]] = {}
    for index, group in enumerate(connected_components(graph, directed=False)[1].tolist()):
        members.setdefault(group, []).append(index)
    return list(members.values())


def _lot(facts: Sequence[SampleStats], group: list[int], seed: int) -> float:
    """From the group's own name, so that other images do not move it. Copies have longer names."""
    name = min((source_name(facts[index]) for index in group), key=lambda n: (len(n), n))
    return int(text_digest(seed, name)[:8], 16) / 16**8


def _values(facts: Sequence[SampleStats], group: list[int]) -> set:
    masks = (facts[index].mask for index in group)
    return {value for m in masks if m for value in m.names or m.numbers or m.colours}


def _choose(facts: Sequence[SampleStats], seed: int, notes: list[str]) -> set[int]:
    groups = sorted(_groups(facts), key=lambda group: _lot(facts, group, seed))
    least, most = max(1, MIN_SHARE * len(facts)), max(1, MAX_SHARE * len(facts))
    if not any(len(group) <= most for group in groups):
        most = len(facts) - max(map(len, groups))  # a few long sequences: keep them whole
    chosen: set[int] = set()
    size = 0
    for number, group in enumerate(groups):
        if (_lot(facts, group, seed) < VAL_SHARE or size < least) and size + len(group) <= most:
            chosen.add(number)
            size += len(group)

    values = [_values(facts, group) for group in groups]
    totals = Counter(value for own in values for value in own)
    for value, total in sorted(totals.items(), key=lambda item: (item[1], str(item[0]))):
        holders = [number for number, own in enumerate(values) if value in own]
        in_val = Counter(other for number in chosen for other in values[number])
        if in_val[value] == total and len(chosen) > 1:  # what is never trained cannot be learnt
            chosen.remove(holders[-1])
            size -= len(groups[holders[-1]])
        elif not in_val[value] and total > 1:
            for number in holders:
                spare = all(totals[other] - in_val[other] > 1 for other in values[number])
                if spare and size + len(groups[number]) <= max(most, len(facts) / 2):
                    chosen.add(number)
                    size += len(groups[number])
                    break
    held = {index for number in chosen for index in groups[number]}
    if size >= max(1, least / 2):
        return held
    notes.append(
        "Most images resemble each other, so the last of them are held out, and validation "
        "will flatter the model. Add images of another scene."
    )
    largest = max(groups, key=len)
    order = sorted(largest, key=lambda index: natural_order(facts[index].sample.name))
    tail = order[-max(1, round(VAL_SHARE * len(facts)) - size) :]
    names = {index: source_name(facts[index]).rpartition("/")[2] for index in order}
    sources = {names[index] for index in tail}
    siblings = [index for index in order if names[index] in sources]
    return held.union(siblings if len(siblings) < len(order) else tail)


def hold_out(
    facts: Sequence[SampleStats], seed: int, sides: Sides | None, notes: list[str]
) -> set[int]:
    """The indices for validation. Images that ``sides`` names stay where it has them."""
    side = {name: split for split, names in (sides or {}).items() for name in names}
    known = [side.get(item.sample.name) for item in facts]
    if not {"train", "val"} <= set(known):
        if len(facts) < 2:
            raise InputError("At least two labelled images are needed, to keep one for validation")
        return _choose(facts, seed, notes)
    held = {index for index, split in enumerate(known) if split == "val"}
    for group in _groups(facts) if None in known else ():
        settled = {known[index] for index in group} - {None}
        if settled == {"val"} or (not settled and _lot(facts, group, seed) < VAL_SHARE):
            held.update(group)
    return held


def without_copies(
    facts: list[SampleStats], others: list[SampleStats], names: tuple[str, str], notes: list[str]
) -> list[SampleStats]:
    """``facts`` less the images that ``others`` has too, unless that would leave none."""
    shared = copies(facts, others)
    files = [facts[index].sample.image for index in sorted(shared)]
    what = f"{names[0]} image(s) are copies of {names[1]} images"
    if facts and len(shared) == len(facts):
        notes += note_about(
            files, f"{what}, and there are no others, so the scores flatter the model"
        )
        return facts
    notes += note_about(files, f"{what}, and are left out of {names[0]}")
    return [item for index, item in enumerate(facts) if index not in shared]


def divide(
    facts: list[SampleStats], seed: int, sides: Sides | None, notes: list[str]
) -> dict[str, list[SampleStats]]:
    """``train``, ``val`` and ``test``. The data's own splits are used where it has them."""
    own = {name: [f for f in facts if f.sample.split == name] for name in ("val", "test")}
    train = [item for item in facts if item.sample.split not in own]
    val, test = own["val"], own["test"]
    if not train:  # the first split there is, whatever its name
        train, val, test = (val, [], test) if val else (test, [], [])
    if not val:
        held = hold_out(train, seed, sides, notes)
        val = [item for index, item in enumerate(train) if index in held]
        train = [item for index, item in enumerate(train) if index not in held]
    elif len(copies(val, train)) == len(val):  # validation is all that can be kept apart
        train = without_copies(train, val, ("training", "validation"), notes)
    else:
        val = without_copies(val, train, ("validation", "training"), notes)
    return {
        "train": without_copies(train, test, ("training", "test"), notes),
        "val": val,
        "test": test,
    }
