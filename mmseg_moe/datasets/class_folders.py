"""A classifier's data: a folder of images for each class."""

import copy
import hashlib
import os
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine import Config
from mmengine.dataset import BaseDataset
from mmengine.runner import Runner
from mmengine.structures import BaseDataElement
from mmseg.registry import DATASETS, TRANSFORMS
from torch.utils.data import DataLoader

from mmseg_moe.utils import InputError

from .analysis.check import CheckResult
from .analysis.sample_stats import read_sample_stats
from .io.file_listing import list_files
from .problems import DataProblem, raise_problems
from .samples import Sample


def class_folders(folder: str | Path) -> dict[str, Path]:
    """By sorted name, with accents composed: macOS stores them apart."""
    if not os.path.isdir(folder):
        raise InputError(
            f"Not found: {folder}\nThe data root (change it with --data-root) should hold:\n"
            "  train/CLASS/*.jpg\n  val/CLASS/*.jpg\n"
            "See docs/datasets.md for CIFAR-100 and ImageNet."
        )
    found: dict[str, Path] = {}
    for path in Path(folder).iterdir():
        if path.is_dir() and not path.name.startswith((".", "__MACOSX")):
            name = unicodedata.normalize("NFC", path.name)
            if found.setdefault(name, path) != path:
                raise InputError(f"{folder} has two folders for the class {name!r}")
    return dict(sorted(found.items()))


def class_names(folder: str | Path) -> list[str]:
    return list(class_folders(folder))


@DATASETS.register_module()
class ClassFolderDataset(BaseDataset):
    """A folder of images for each class.

    Args:
        split: The folder, below ``data_root``, that holds the class folders.
        metainfo: Its ``classes`` pick the folders and give their ids. By default all, sorted.
        holdout: The fraction of each class to keep out, chosen by file name.
        held_out: Take that fraction instead of the rest.
    """

    def __init__(
        self,
        *,
        data_root: str,
        split: str,
        holdout: float = 0.0,
        held_out: bool = False,
        metainfo: dict | None = None,
        **kwargs: Any,
    ) -> None:
        self.folder = Path(data_root, split).expanduser()
        self.holdout = holdout
        self.held_out = held_out
        found = self._class_folders = class_folders(self.folder)
        classes = list((metainfo or {}).get("classes") or found)
        missing = sorted(set(classes).difference(found))
        if missing:
            raise InputError(f"{self.folder} has no folder for the classes {missing}")
        super().__init__(metainfo={"classes": classes}, **kwargs)

    def load_data_list(self) -> list[dict]:
        items = []
        self._notes = list[str]()
        for label, name in enumerate(self._metainfo["classes"]):
            found = list_files(self._class_folders[name])
            raise_problems(found.problems)
            self._notes += found.notes()
            files = sorted(
                found.images,
                key=lambda path: hashlib.sha256(os.fsencode(Path(path).name)).digest(),
            )
            if not files:
                raise InputError(f"{self.folder / name} has no images")
            cut = round(self.holdout * len(files))
            chosen = files[:cut] if self.held_out else files[cut:]
            items += [{"img_path": path, "gt_label": label} for path in sorted(chosen)]
        if not items:
            raise InputError(f"{self.folder} gives no images with holdout={self.holdout}")
        return items

    def check(self, model: Any) -> CheckResult:
        """Read every image. The report counts images in place of pixels."""
        items = self.load_data_list()
        classes = list(self.metainfo["classes"])
        unlabelled = [Sample(item["img_path"], item["img_path"], None) for item in items]
        samples, problems = read_sample_stats(unlabelled)
        orphans = [name for name in classes if name not in model.classes]
        if orphans:
            cause = f"these classes are in no superclass: {orphans}"
            problems.append(DataProblem(self.folder, cause, "Add each to one"))
        elif classes != model.classes:
            cause = f"its classes are {classes}, and the model's are {model.classes}"
            problems.append(DataProblem(self.folder, cause, "Make them the same"))
        counts = np.bincount([item["gt_label"] for item in items], minlength=len(classes) + 1)
        return CheckResult(classes, samples, counts.tolist(), problems, self._notes)


@TRANSFORMS.register_module()
class PackClassInputs(BaseTransform):
    """``PackSegInputs`` for a classifier: a 3×H×W image, and a sample with its ``gt_label``."""

    def transform(self, results: dict) -> dict:
        meta = {key: results[key] for key in ("img_path", "gt_label") if key in results}
        image = torch.from_numpy(results["img"].transpose(2, 0, 1).copy())
        return {"inputs": image, "data_samples": BaseDataElement(metainfo=meta)}


def held_out_loader(cfg: Config) -> DataLoader | None:
    train_data = cfg.train_dataloader.dataset
    if not train_data.get("holdout"):
        return None
    loader = copy.deepcopy(cfg.test_dataloader)
    loader.dataset = {**train_data, "held_out": True, "pipeline": loader.dataset.pipeline}
    return Runner.build_dataloader(loader)
