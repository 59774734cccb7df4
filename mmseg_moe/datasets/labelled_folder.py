"""A data set that is one split of a folder in any known format."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mmseg.registry import DATASETS
from mmseg.structures import SegDataSample

from mmseg_moe.utils.errors import InputError

from .analysis.folds import FoldNames
from .analysis.hold_out import Sides
from .analysis.sample_stats import SampleStats
from .index import SPLITS, DataOptions, DatasetIndex, scan, scan_more
from .problems import DataProblem
from .samples import FoundSamples
from .scene_dataset import SceneDataset


def renumbered_classes(index: DatasetIndex, class_list: Sequence[Sequence]) -> list[DataProblem]:
    """Where the data's list of classes gives a name another value than ``class_list`` does."""
    table = index.scan.contents.class_list
    now = dict(table.entries()) if table else {}
    before = {tuple(v) if isinstance(v, list) else v: name for v, name in class_list}
    for value, name in now.items():
        old_name = before.get(value, name)
        if old_name != name and (name in before.values() or old_name in now.values()):
            cause = (
                f"its class list now calls {value} {name!r}, and the config calls it {old_name!r}"
            )
            remedy = "Run `init`, or `train` with another --work-dir, on the data as it is now"
            return [DataProblem(index.root, cause, remedy)]
    return []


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
        sides: Without ``folds``, a fifth is held out. These are the names that are in ``train``
            and in ``val``. Other images get a side by ``seed``.
        mask_suffix: Which masks to take, where images have several.
        images: Which folder of images to take, where masks have several.
        empty: Whether images without shapes are ``'background'``, or are to ``'skip'``.
            ``'ask'`` takes them as background unless they are the majority, which it refuses.
        class_list: The data's own ``(value, name)`` pairs when the config was written. Data that
            has renumbered its classes since is refused.
        most: Take only this many images, evenly spaced.
    """

    def __init__(
        self,
        *,
        split: str,
        folds: FoldNames | None = None,
        without_folds: Sequence[int] = (),
        sides: Sides | None = None,
        seed: int = 0,
        mask_suffix: str = "",
        images: str = "",
        empty: str = "background",
        class_list: Sequence[Sequence] = (),
        most: int | None = None,
        **kwargs: Any,
    ) -> None:
        if split not in (*SPLITS, "all", "more"):
            raise InputError(f"split must be train, val, test, all or more, got {split!r}")
        if empty not in ("background", "skip", "ask"):
            raise InputError(f"empty must be 'background', 'skip' or 'ask', got {empty!r}")
        exif = kwargs.get("exif", "auto")
        self.options = DataOptions(
            mask_suffix=mask_suffix, images=images, exif=exif, seed=seed, empty=empty
        )
        self.split = split
        self.sides = sides
        self.class_list = class_list
        self.fold_names = folds
        self.without_folds = without_folds
        self.folds: dict[str, int] = {}  # by path. Each sample carries its own, as `fold`
        self.most = most
        super().__init__(**{**kwargs, "data_prefix": {"img_path": ""}})

    def __getstate__(self) -> dict:
        """Loader workers have no use for the index."""
        return {name: value for name, value in vars(self).items() if name != "index"}

    @cached_property
    def index(self) -> DatasetIndex:
        if self.split == "more":
            return scan_more(self.data_root, self.options)
        for_training = self.split != "all"
        return scan(self.data_root, self.options, self.sides, for_training, self.fold_names)

    def read_samples(self) -> tuple[list[SampleStats], FoundSamples]:
        index = self.index
        if self.split == "test" and not index.splits["test"]:
            self.split = "val"
        parts = {**index.splits, "val": index.scored}
        chosen = parts.get(self.split, index.samples)
        if self.split == "all" and self.test_mode:
            chosen = [stats for stats in chosen if not stats.model_labelled]
        chosen = [s for s in chosen if index.folds.get(s.sample.image) not in self.without_folds]
        if self.most and self.most < len(chosen):
            chosen = [chosen[n * len(chosen) // self.most] for n in range(self.most)]
        found = FoundSamples(samples=[stats.sample for stats in chosen], notes=list(index.notes))
        found.problems = index.problems + renumbered_classes(index, self.class_list)
        if not chosen and self.split != "train":
            cause = "it has no image to score that a person labelled"
            found.problems.append(DataProblem(index.root, cause, "Label some"))
        return chosen, found

    def find_samples(self) -> FoundSamples:
        return self.read_samples()[1]

    def load_data_list(self) -> list[dict]:
        if self.split != "test" or not self.index.splits["test"]:
            self.folds = self.index.folds
        return super().load_data_list()

    def prepare_data(self, idx: int) -> Any:
        item = super().prepare_data(idx)
        sample = item.get("data_samples") if isinstance(item, dict) else None
        if isinstance(sample, SegDataSample) and sample.get("img_path") in self.folds:
            sample.set_metainfo({"fold": self.folds[sample.img_path]})
        return item
