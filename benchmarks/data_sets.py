"""The real data that the benchmarks share, as folders that a user might bring."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.folder_scan import DataOptions, FolderScan
from mmseg_moe.datasets.index import DatasetIndex, FoldNames, index_folder
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.mask_decoder import MaskDecoder
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.scene_dataset import CAMVID_COLOURS
from mmseg_moe.datasets.splitting import split_for_training

EXPORTS = {
    "clothes": "clothes",
    "facades": "exports/coco_facades",
    "potholes": "exports/yolo_potholes",
    "tiles": "tile_defects",
}
# The number of evenly spaced training frames, and a size. Validation is every third frame.
CAMVID = {
    "CamVid": (367, None),
    "CamVid-20": (20, None),
    "CamVid-20-large": (20, (3000, 2000)),
}
FOUR = ("CamVid-20", "clothes", "facades", "potholes")


def indexed(folder: Path, folds: FoldNames | None = None) -> DatasetIndex:
    return split_for_training(index_folder(FolderScan(folder, DataOptions())), Provenance(), folds)


def save_pair(folder: Path, split: str, image: Path, labels: np.ndarray) -> None:
    for kind in ("images", "masks"):
        (folder / kind / split).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(image, folder / "images" / split / image.name)
    Image.fromarray(labels).save(folder / "masks" / split / f"{image.stem}.png")


def _write_camvid(camvid: Path, folder: Path, count: int, size: tuple[int, int] | None) -> None:
    train, val = (sorted((camvid / split).iterdir()) for split in ("train", "val"))
    train = [train[round(at)] for at in np.linspace(0, len(train) - 1, count)]
    for split, frames in (("train", train), ("val", val[::3])):
        for frame in frames:
            mask = Image.open(camvid / f"{split}annot" / f"{frame.stem}.png")
            labels = np.asarray(mask.resize(size or mask.size, Image.Resampling.NEAREST))
            save_pair(folder, split, frame, np.where(labels == 11, np.uint8(IGNORE_INDEX), labels))
            if size:
                large = Image.open(frame).resize(size, Image.Resampling.BICUBIC)
                large.save(folder / "images" / split / frame.name, quality=95)
    (folder / "classes.txt").write_text("\n".join(CAMVID_COLOURS))


def data_folder(name: str, data_root: Path, work_dir: Path) -> Path:
    if name in EXPORTS:
        return data_root / EXPORTS[name]
    folder = work_dir / "data" / name
    if not (folder / "classes.txt").exists():
        _write_camvid(data_root / "CamVid", folder, *CAMVID[name])
    return folder


def labelled(data: DatasetIndex, split: str) -> Iterator[tuple[Path, np.ndarray]]:
    """Each image, and its classes."""
    class_map = map_classes(data.scan)
    decoder = MaskDecoder.from_values(class_map.values, class_map.classes)
    for item in data.splits[split]:
        assert item.sample.label
        yield Path(item.sample.image), decoder.decode(item.sample.label.read(item.size, "auto"))


def with_only(source: Path, names: Sequence[str], folder: Path) -> Path:
    """A copy in which only ``names`` are labelled, and all else is background."""
    if not (folder / "classes.txt").exists():
        data = indexed(source)
        table = np.zeros(IGNORE_INDEX + 1, np.uint8)
        table[[map_classes(data.scan).classes.index(name) for name in names]] = (
            np.arange(len(names)) + 1
        )
        for split in ("train", "val"):
            for image, labels in labelled(data, split):
                save_pair(folder, split, image, table[labels])
        (folder / "classes.txt").write_text("\n".join(["background", *names]))
    return folder
