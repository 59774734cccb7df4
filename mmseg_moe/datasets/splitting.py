"""Settling which images of an index train and which are scored, over one folder or several."""

import copy
from collections import defaultdict
from collections.abc import Sequence

from mmseg_moe.utils import InputError

from .analysis.copies import find_copies
from .analysis.groups import FOLDS, deal_folds, find_groups, label_values
from .analysis.sample_stats import SampleStats
from .folder_scan import FolderScan
from .index import DatasetIndex, FoldNames, Sides, image_paths, index_folder, require_group_names
from .problems import DataProblem
from .provenance import Provenance, blind_fold, labellers


def _leave_out_copies(index: DatasetIndex, split: str) -> None:
    members = index.splits[split]
    copies = find_copies(members, index.splits["train"])
    index.leave_out([members[number] for number in sorted(copies)], "are copies of training images")


def _deal(
    index: DatasetIndex, samples: list[SampleStats], stored: FoldNames, seen: Provenance
) -> dict[str, int]:
    """An image keeps its fold in the config, or else that of the expert that is blind to it."""
    fold_of_name = {name: fold for fold, names in enumerate(stored) for name in names}
    settled = {}
    for stats, matches in zip(samples, seen.match(samples), strict=True):
        fold = fold_of_name.get(stats.sample.name, blind_fold(matches.same))
        if fold is not None:
            settled[stats.sample.image] = fold
    groups = find_groups(samples, index.group_names)
    return deal_folds(samples, groups, index.scan.options.seed, settled)


def _hold_out(
    index: DatasetIndex, samples: list[SampleStats], sides: Sides | None, seen: Provenance
) -> None:
    """Move one fold to validation. It is of images that no parent of the model has seen."""
    train = index.splits["train"]
    stored: list[Sequence[str]] = []
    if sides:
        stored = [sides["val"], *(sides["train"][start :: FOLDS - 1] for start in range(FOLDS - 1))]
    else:
        pairs = zip(samples, seen.match(samples), strict=True)
        samples = [stats for stats, matches in pairs if not matches.same]
    folds = _deal(index, samples, stored, Provenance())

    def split_off(fold: int) -> tuple[list[SampleStats], list[SampleStats]]:
        held = [stats for stats in train if folds.get(stats.sample.image) == fold]
        return [stats for stats in train if folds.get(stats.sample.image) != fold], held

    def merit(fold: int) -> tuple:
        """Training must keep every class that it can, and then validation should have them."""
        kept, held = split_off(fold)
        return bool(held), len(label_values(kept)), len(label_values(held))

    kept, held = split_off(0 if sides else max(range(FOLDS), key=merit))
    if kept:
        index.splits.update(train=kept, val=held)
        index.scored = list(held)


def split_for_training(
    index: DatasetIndex,
    seen: Provenance,
    folds: FoldNames | None = None,
    sides: Sides | None = None,
) -> DatasetIndex:
    """Settle what validates. The data's own validation split stands, if it has one.

    Args:
        seen: What the weights that the run starts from have seen.
        folds: Otherwise the images are dealt into folds, starting from these, which may be ``()``.
        sides: Without ``folds``, one fold is held out. These names keep their sides. If they
            have none in ``val``, nothing is held out.
    """
    require_group_names(index)
    if not index.samples:
        raise InputError(
            f"{index.root} holds only suggestions. Correct each in LabelMe, and save it."
        )
    if not index.splits["train"]:  # the first split there is, whatever its name
        first = "val" if index.splits["val"] else "test"
        index.splits["train"] = index.splits[first]
        index.splits[first] = []
    _leave_out_copies(index, "val")
    index.scored = list(index.splits["val"])
    by_people = [stats for stats in index.splits["train"] if not stats.model_labelled]
    index.drew_split = not index.scored
    if by_people and not index.scored and (not sides or sides["val"]):
        if len(index.splits["train"]) < 2:
            cause = "it has only one image to train on, and one more is needed for validation"
            index.problems.append(DataProblem(index.root, cause, "Label more images"))
        elif folds is None:
            _hold_out(index, by_people, sides, seen)
        else:
            dealt = _deal(index, by_people, folds, seen)
            if len(set(dealt.values())) > 1:  # no model can be blind to the only group
                index.folds = dealt
                index.scored = by_people
    _leave_out_copies(index, "test")
    _leave_out_leaking_predictions(index)
    return index


def _leave_out_leaking_predictions(index: DatasetIndex) -> None:
    """A model's labels pass on what it learnt, so it must not have trained on a scored image."""
    scored = index.scored + index.splits["test"]
    records = labellers(index.splits["train"])
    leaks = {
        record: any(map(record.with_pixels_of, scored))
        or (not record.is_complete and index.drew_split and bool(scored))
        for record in set(records.values())
    }
    index.leave_out(
        [s for s in index.splits["train"] if s.model_labelled and leaks[records[s.sample.image]]],
        "are uncorrected predictions of a model that may have trained on the scored images",
    )


def _take_corrections(index: DatasetIndex, more: list[SampleStats]) -> list[SampleStats]:
    """Put a later label in the place of an earlier one, and return the images that are new."""
    earlier = defaultdict(list)
    for stats in index.samples:
        earlier[stats.digest, stats.size].append(stats)
    new = []
    repeated = []
    corrections = {}
    for stats in more:
        same = earlier.get((stats.digest, stats.size), [])
        if not same:
            new.append(stats)
        elif stats.model_labelled or any(s.label_digest == stats.label_digest for s in same):
            repeated.append(stats)
        else:
            corrections[id(same[0])] = stats
            replaced = dict.fromkeys(image_paths(same), "are labelled again in a later folder")
            index.left_out.update(replaced)
            index.leave_out(same[1:], "are labelled again in a later folder")
            for table in (index.folds, index.group_names):
                if same[0].sample.image in table:
                    table[stats.sample.image] = table[same[0].sample.image]  # type: ignore[assignment]
    index.leave_out(repeated, "are in an earlier folder too")
    for members in (*index.splits.values(), index.scored):
        members[:] = [corrections.get(id(stats), stats) for stats in members]
    return new


def add_folders(first: DatasetIndex, scans: Sequence[FolderScan]) -> DatasetIndex:
    """Return an index with further folders. They only train, so the scored images stay the same."""
    if not scans:
        return first
    fields = {name: copy.copy(value) for name, value in vars(first).items()}
    fields["splits"] = {split: list(members) for split, members in first.splits.items()}
    index = DatasetIndex(**fields)
    for scan in scans:
        more = index_folder(scan)
        index.scans.append(scan)
        index.problems += more.problems
        index.left_out.update(more.left_out)
        index.group_names.update(more.group_names)
        new = _take_corrections(index, more.samples)
        if more.splits["train"]:
            held = set(map(id, more.splits["val"] + more.splits["test"]))
            reason = "are a further folder's validation or test images"
            index.leave_out([stats for stats in new if id(stats) in held], reason)
            new = [stats for stats in new if id(stats) not in held]
        index.splits["train"] += new
    if index.folds:  # an image must not train the expert that scores its group
        train = index.splits["train"]
        for group in find_groups(train, index.group_names):
            paths = image_paths(train[number] for number in group)
            fold = next((index.folds[path] for path in paths if path in index.folds), None)
            if fold is not None:
                index.folds.update({path: index.folds.get(path, fold) for path in paths})
    _leave_out_leaking_predictions(index)
    return index
