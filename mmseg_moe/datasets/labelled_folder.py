"""A data set that is one split of a folder in any known format, and the index that it reads."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from mmseg.registry import DATASETS
from mmseg.structures import SegDataSample

from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import find_typed_dicts

from .analysis.sample_stats import SampleStats
from .folder_scan import READING, DataOptions, FolderScan
from .index import SPLITS, DatasetIndex, FoldNames, Sides, index_folder
from .mask_decoder import MaskDecoder
from .problems import DataProblem
from .provenance import Provenance
from .samples import FoundSamples
from .scene_dataset import SceneDataset
from .splitting import add_folders, split_for_training


def _renumbered_classes(scan: FolderScan, class_list: Sequence[Sequence]) -> list[DataProblem]:
    """Where the data's list of classes gives a name another value than ``class_list`` does."""
    table = scan.contents.class_list
    now = dict(table.entries()) if table else {}
    before = {tuple(v) if isinstance(v, list) else v: name for v, name in class_list}
    for value, name in now.items():
        old_name = before.get(value, name)
        if old_name != name and (name in before.values() or old_name in now.values()):
            cause = f"its class list now calls {value} {name!r}, and the config {old_name!r}"
            remedy = "Run `init`, or `train` with another --work-dir, on the data as it is now"
            return [DataProblem(scan.root, cause, remedy)]
    return []


def evenly_spaced(items: list, most: int | None) -> list:
    """Return at most ``most`` of the items, from all parts of the list."""
    if not most or most >= len(items):
        return items
    return [items[number * len(items) // most] for number in range(most)]


@DATASETS.register_module()
class LabelledFolder(SceneDataset):
    """One split of a folder or zip in any format of docs/own-data.md, as it is today.

    It also takes the arguments of ``SceneDataset``.

    Args:
        split: ``'train'``, ``'val'``, or ``'test'``, which is validation where there is no test
            split; or ``'all'``, which with ``test_mode`` lacks the model-labelled images; or
            ``'more'``, for a further folder, of which nothing is held out.
        folds: For data without a validation split of its own, the names in each of four folds.
            All images then train, and are also the ``'val'`` split. Other images get a fold too.
        without_folds: The folds to leave out, for a run of a cross-validation.
        sides: Without ``folds``, one fold is held out. These are the names that are in ``train``
            and in ``val``. Other images get a side by ``seed``.
        group_by: ``'folder'`` or a regular expression, for the images that must stay together.
        mask_suffix: Which masks to take, where images have several.
        masks: The folder of masks, from ``data_root``. By default it is looked for.
        images: Which folder of images to take, where masks have several.
        empty: Whether images without shapes are ``'background'``, or are to ``'skip'``.
            ``'ask'`` takes them as background unless they are the majority, which it refuses.
        class_list: The data's own ``(value, name)`` pairs when the config was written. Data that
            has renumbered its classes since is refused.
        most: Take only this many images, evenly spaced.
        index, folder_values: The runner sets these: the index that a run's data sets share, and
            the ``mask_values`` of each of its folders.
    """

    def __init__(
        self,
        *,
        split: str,
        folds: FoldNames | None = None,
        without_folds: Sequence[int] = (),
        sides: Sides | None = None,
        seed: int = 0,
        group_by: str = "",
        mask_suffix: str = "",
        masks: str = "",
        images: str = "",
        empty: str = "background",
        class_list: Sequence[Sequence] = (),
        most: int | None = None,
        index: DatasetIndex | None = None,
        folder_values: Sequence[Sequence | None] = (),
        **kwargs: Any,
    ) -> None:
        if split not in (*SPLITS, "all", "more"):
            raise InputError(f"split must be train, val, test, all or more, got {split!r}")
        if empty not in ("background", "skip", "ask"):
            raise InputError(f"empty must be 'background', 'skip' or 'ask', got {empty!r}")
        self.settings = {**kwargs, "split": split, "folds": folds, "sides": sides, "seed": seed}
        self.settings.update(group_by=group_by, mask_suffix=mask_suffix, images=images, empty=empty)
        self.settings["masks"] = masks
        if index is not None:
            self.index = index
        self.split = split
        self.class_list = class_list
        self.folder_values = folder_values
        self.without_folds = without_folds
        self.folds: dict[str, int] = {}  # by path. Each sample carries its own, as `fold`
        self.most = most
        super().__init__(**{**kwargs, "data_prefix": {"img_path": ""}})

    def __getstate__(self) -> dict:
        """Loader workers have no use for the index."""
        return {name: value for name, value in vars(self).items() if name != "index"}

    @cached_property
    def index(self) -> DatasetIndex:
        return _read_index([self.settings], Provenance())

    def _members(self, folder: int) -> list[SampleStats]:
        index = self.index
        if self.split == "test" and not index.splits["test"]:
            self.split = "val"
        if self.split == "val":
            return index.scored
        if self.split == "test":
            return index.splits["test"]
        if self.split == "all":
            return [s for s in index.samples if not (self.test_mode and s.model_labelled)]
        return index.from_folder(folder, index.splits["train"])

    def read_samples(self) -> tuple[list[SampleStats], FoundSamples]:
        index = self.index
        roots = [os.path.realpath(scan.root) for scan in index.scans]
        first_choice = 1 if self.split == "more" and len(roots) > 1 else 0
        folder = roots.index(os.path.realpath(self.data_root), first_choice)
        members = self._members(folder)
        members = [s for s in members if index.folds.get(s.sample.image) not in self.without_folds]
        members = evenly_spaced(members, self.most)
        if self.split != "test":
            self.folds = index.folds
        # A corrected label is scored in its image's place, and has its own folder's values.
        for number, values in enumerate(self.folder_values):
            if number != folder and values:
                decoder = MaskDecoder.from_values(values, self.metainfo["classes"])
                for stats in index.from_folder(number, members):
                    self.other_decoders[stats.sample.image] = decoder
        found = FoundSamples(samples=[stats.sample for stats in members])
        found.problems = index.problems + _renumbered_classes(index.scans[folder], self.class_list)
        if not members and self.split not in ("train", "more"):
            cause = "it has no image to score that a person labelled"
            found.problems.append(DataProblem(index.root, cause, "Label some"))
        if not members:
            self.serialize_data = False  # mmengine cannot serialise an empty list
        return members, found

    def find_samples(self) -> FoundSamples:
        return self.read_samples()[1]

    def prepare_data(self, idx: int) -> Any:
        item = super().prepare_data(idx)
        sample = item.get("data_samples") if isinstance(item, dict) else None
        if isinstance(sample, SegDataSample) and sample.get("img_path") in self.folds:
            sample.set_metainfo({"fold": self.folds[sample.img_path]})
        return item


def _options(settings: Mapping) -> DataOptions:
    stated = {key: settings[key] for key in READING if key in settings}
    return DataOptions(empty=settings.get("empty", "background"), **stated)


def _identity(root: str | os.PathLike, options: DataOptions) -> tuple[str, dict]:
    """Data sets with the same identity read the same files in the same way."""
    return os.path.realpath(os.path.expanduser(root)), options.dataset_settings()


def _identity_of(settings: Mapping) -> tuple[str, dict]:
    return _identity(settings["data_root"], _options(settings))


def _read_index(folders: Sequence[Mapping], seen: Provenance) -> DatasetIndex:
    first, *more = [FolderScan(settings["data_root"], _options(settings)) for settings in folders]
    index = index_folder(first)
    if folders[0]["split"] not in ("all", "more"):
        split_for_training(index, seen, folders[0].get("folds"), folders[0].get("sides"))
    return add_folders(index, more)


def _fits(index: DatasetIndex, folders: Sequence[Mapping]) -> bool:
    """Whether a config, which its user may have changed, still describes this index."""
    scanned = [_identity(scan.root, scan.options) for scan in index.scans]
    stated = {key: folders[0][key] for key in ("folds", "sides") if folders[0].get(key) is not None}
    return scanned == [*map(_identity_of, folders)] and stated == index.stored_split()


def share_index(
    loaders: Sequence[dict], seen: Provenance, index: DatasetIndex | None = None
) -> DatasetIndex | None:
    """Give the ``LabelledFolder`` configs in these loaders one index, and return it.

    Args:
        seen: What the weights that the run starts from have seen.
        index: The one that the command has built already, if it has.
    """
    parts = find_typed_dicts(list(loaders))
    datasets = [part for part in parts if part["type"] in ("LabelledFolder", LabelledFolder)]
    main = [settings for settings in datasets if settings.get("split") != "more"]
    if not main or not all(settings.get("data_root") for settings in datasets):
        return None
    more = [settings for settings in datasets if settings.get("split") == "more"]
    folders = [main[0], *more]
    if index is None or not _fits(index, folders):
        index = _read_index(folders, seen)
    is_whole = main[0].get("split") == "all"
    for settings in datasets:
        is_same = _identity_of(settings) == _identity_of(main[0])
        if settings.get("split") == "more" or (
            is_same and (settings["split"] == "all") == is_whole
        ):
            settings["folder_values"] = [folder.get("mask_values") for folder in folders]
            settings["index"] = index
    return index
