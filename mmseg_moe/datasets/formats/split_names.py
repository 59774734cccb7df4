"""Which folders' and files' names stand for a split."""

import re
from collections import defaultdict
from collections.abc import Iterable

SPLITS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "validset"), "val"),
    **dict.fromkeys(("eval", "evaluation", "dev", "holdout"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
# Where several folders fit equally, the one with the earlier word is taken.
IMAGE_WORDS = (
    "images", "img", "imgs", "image", "photos", "rgb", "frames", "raw", "input", "inputs",
)  # fmt: skip
MASK_WORDS = (
    "masks", "ann", "annotations", "labels", "segmentation", "mask", "label", "annotation", "annot",
    "anno", "gt", "gts", "seg", "segs", "segmentations", "truth", "groundtruth", "semantic",
    "target", "targets", "trimaps",
)  # fmt: skip
# Beside a split's name, these say nothing about the subject.
_NEUTRAL_WORDS = {
    *IMAGE_WORDS, *MASK_WORDS, "instances", "data", "dataset", "set", "split", "dir", "coco", "obj",
}  # fmt: skip


def words(text: str) -> list[str]:
    text = re.sub(r"(?<=[a-z])annot$", "_annot", text)  # SegNet's trainannot
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def _split_and_subject(name: str) -> tuple[str | None, tuple[str, ...]]:
    own = words(name)
    splits = {SPLITS[word] for word in own if word in SPLITS}
    subject = tuple(word for word in own if word not in SPLITS and word not in _NEUTRAL_WORDS)
    return splits.pop() if len(splits) == 1 else None, subject


class SplitNames:
    """``val2017`` and ``train_images`` name splits, and ``test_tubes`` does not.

    ``roads_test`` does only if there is a ``roads_train`` or the like among ``names``.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._splits_of_subject = defaultdict(set)
        for split, subject in map(_split_and_subject, set(names)):
            if split:
                self._splits_of_subject[subject].add(split)
        self._known: dict[str, str | None] = {}

    def _split_of(self, name: str) -> str | None:
        if name not in self._known:
            split, subject = _split_and_subject(name)
            has_counterpart = len(self._splits_of_subject[subject]) > 1
            self._known[name] = split if has_counterpart or not subject else None
        return self._known[name]

    def find(self, *names: str) -> str | None:
        """The split of the last of these names that stands for one."""
        return next(filter(None, map(self._split_of, reversed(names))), None)
