import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmseg.datasets import BaseSegDataset
from mmseg.registry import DATASETS

from mmseg_moe.utils.errors import InputError

from .analysis.sample_stats import read_sample_stats
from .analysis.splits import Sides, divide
from .formats import read_labels
from .io.masks import IGNORE_INDEX
from .mask_decoder import MaskDecoder
from .paired_folders import find_pairs
from .problems import raise_problems
from .samples import FoundSamples, Sample
from .transforms.loading import with_own_loader


@DATASETS.register_module()
class SceneDataset(BaseSegDataset):
    """Images and masks paired by name. Load them with ``LoadSceneImage`` and ``LoadSceneMask``.

    Whatever void is in the files, it is 255 from then on, for the loss and the metric alike.

    Args:
        mask_values: ``(value, class name)`` pairs. A value is a number or an ``(r, g, b)``
            colour, and the name ``None`` means void. Without it, masks hold class indices or the
            palette's colours.
        ignore_index: The void value in masks of class indices, besides 255.
        exif: Whether masks were drawn on images as displayed (``'apply'``) or as stored
            (``'ignore'``). ``'auto'`` goes by the sizes, and refuses where they do not tell.
        extra_splits: More ``dict(ann_file=..., seg_map_path=...)`` over the same images. An
            image that is listed twice keeps its first mask.
    """

    LAYOUT = "  images/{train,val}/NAME.jpg\n  masks/{train,val}/NAME.png"
    SOURCE = "`mmseg-moe init DATA_DIR` writes a config that matches your folders."

    def __init__(
        self,
        *,
        mask_values: Sequence[Sequence] | None = None,
        ignore_index: int | None = None,
        exif: str = "auto",
        extra_splits: Sequence[dict] = (),
        img_suffix: str = "",
        seg_map_suffix: str = "",
        lazy_init: bool = False,
        **kwargs: Any,
    ) -> None:
        if exif not in ("auto", "apply", "ignore"):
            raise InputError(f"exif must be 'auto', 'apply' or 'ignore', got {exif!r}")
        self.exif, self.extra_splits = exif, extra_splits
        if mask_values is not None:  # they say what each value is
            kwargs["reduce_zero_label"] = False
        kwargs["pipeline"] = with_own_loader(kwargs.get("pipeline", []))
        super().__init__(
            img_suffix=img_suffix, seg_map_suffix=seg_map_suffix, lazy_init=True, **kwargs
        )
        classes = self._metainfo.get("classes") or ()
        if not 2 <= len(classes) <= IGNORE_INDEX:
            raise InputError(f"metainfo must name 2 to {IGNORE_INDEX} classes, got {len(classes)}")
        if mask_values is None:
            self.mask_coding = self._index_coding(ignore_index, kwargs.get("metainfo") or {})
        else:
            self.mask_coding = MaskDecoder.from_values(mask_values, classes)
        if not lazy_init:
            self.full_init()

    def _index_coding(self, ignore_index: int | None, metainfo: dict) -> MaskDecoder:
        stored = self.METAINFO if self.label_map else {**self.METAINFO, **metainfo}
        coding = MaskDecoder.from_indices(
            len(stored["classes"]), stored.get("palette", ()), ignore_index, self.reduce_zero_label
        )
        tables: list[dict] = [coding.by_number, coding.by_colour] if self.label_map else []
        for table in tables:  # a subset of the data set's classes
            table.update(
                {key: self.label_map.get(label, IGNORE_INDEX) for key, label in table.items()}
            )
        return coding

    def _join_prefix(self) -> None:
        self.data_root = os.path.expanduser(self.data_root)  # type: ignore[has-type]
        super()._join_prefix()

    def find_samples(self) -> FoundSamples:
        root, images = self.data_root or "", self.data_prefix["img_path"]
        splits = [(self.data_prefix.get("seg_map_path"), self.ann_file)] + [
            (os.path.join(root, split["seg_map_path"]), os.path.join(root, split["ann_file"]))
            for split in self.extra_splits
        ]
        needed = [images, *(path for split in splits for path in split if path)]
        if missing := [path for path in needed if not os.path.exists(path)]:
            raise InputError(
                f"Not found: {', '.join(missing)}\n"
                f"The data root ({root or 'unset'}; change it with --data-root) should hold:\n"
                f"{self.LAYOUT}\n{self.SOURCE}"
            )
        result, by_name = FoundSamples(), dict[str, Sample]()
        for masks, names in splits:
            found = find_pairs(
                images, masks, names, image_suffix=self.img_suffix, mask_suffix=self.seg_map_suffix
            )
            result.problems += found.problems
            result.notes += found.notes
            by_name |= {s.name: s for s in found.samples if s.name not in by_name}
        result.samples = list(by_name.values())
        return result

    def load_data_list(self) -> list[dict]:
        found = self.find_samples()
        raise_problems(found.problems)
        return [
            {"img_path": s.image, "seg_map_path": s.label and s.label.path, "label": s.label}
            for s in found.samples
        ]

    def get_data_info(self, idx: int) -> dict:
        return {
            **super().get_data_info(idx),
            "mask_coding": self.mask_coding,
            "exif": self.exif,
            "reduce_zero_label": self.reduce_zero_label,
            "seg_fields": [],
        }


@DATASETS.register_module()
class LabelledFolder(SceneDataset):
    """One split of a folder or zip in any format of docs/own-data.md, as it is today.

    Args:
        split: ``'train'``, ``'val'``, or ``'test'``, which is validation where there is no test
            split; or ``'all'``.
        sides: For data without a validation split of its own, the names that are in ``train``
            and in ``val``. Other images get a side by ``seed``.
        mask_suffix, images: Which masks and which folder of images, where there are several.
        leave_out: Digests of images to leave out, such as those that a model has trained on.
        most: Take only this many, evenly spaced.
    """

    def __init__(
        self,
        *,
        split: str,
        sides: Sides | None = None,
        seed: int = 0,
        mask_suffix: str = "",
        images: str = "",
        leave_out: Sequence[str] = (),
        most: int | None = None,
        **kwargs: Any,
    ) -> None:
        if split not in ("train", "val", "test", "all"):
            raise InputError(f"split must be 'train', 'val', 'test' or 'all', got {split!r}")
        self.split, self.sides, self.seed, self.leave_out = split, sides, seed, set(leave_out)
        self.choices, self.most = (mask_suffix, images), most
        self._found: FoundSamples | None = None
        super().__init__(**{**kwargs, "data_prefix": {"img_path": ""}})

    def find_samples(self) -> FoundSamples:
        if self._found is not None:
            return replace(self._found, problems=list(self._found.problems))
        found = read_labels(self.data_root, *self.choices)
        facts, problems = read_sample_stats(found.samples, self.exif)
        found.problems += problems
        if self.split != "all" and (len(facts) > 1 or not found.problems):
            parts = divide(facts, self.seed, self.sides, found.notes)
            self.split = "val" if self.split == "test" and not parts["test"] else self.split
            facts = parts[self.split]
        found.samples = [f.sample for f in facts if f.digest[:8] not in self.leave_out]
        if self.most and self.most < (count := len(found.samples)):
            found.samples = [found.samples[n * count // self.most] for n in range(self.most)]
        self._found = found
        return self.find_samples()
