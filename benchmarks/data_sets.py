"""The real data that the benchmarks share, as folders that a user might bring."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.folder_scan import DataOptions, FolderScan
from mmseg_moe.datasets.index import DatasetIndex, FoldNames, Sides, index_folder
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
# The number of evenly spaced training frames. Validation is every third frame.
CAMVID = {"CamVid": 367, "CamVid-20": 20}
STUDIED = ("tiles", "CamVid-20", "facades", "potholes", "clothes")
TILE_GAP = 400  # the numbers of one tile's exposures lie closer together


def indexed(
    folder: Path, folds: FoldNames | None = None, sides: Sides | None = None
) -> DatasetIndex:
    index = index_folder(FolderScan(folder, DataOptions()))
    return split_for_training(index, Provenance(), folds, sides)


def save_pair(folder: Path, split: str, image: Path, labels: np.ndarray) -> None:
    for kind in ("images", "masks"):
        (folder / kind / split).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(image, folder / "images" / split / image.name)
    Image.fromarray(labels).save(folder / "masks" / split / f"{image.stem}.png")


def _write_camvid(camvid: Path, folder: Path, count: int) -> None:
    train, val = (sorted((camvid / split).iterdir()) for split in ("train", "val"))
    train = [train[round(at)] for at in np.linspace(0, len(train) - 1, count)]
    for split, frames in (("train", train), ("val", val[::3])):
        for frame in frames:
            labels = np.asarray(Image.open(camvid / f"{split}annot" / f"{frame.stem}.png"))
            save_pair(folder, split, frame, np.where(labels == 11, np.uint8(IGNORE_INDEX), labels))
    (folder / "classes.txt").write_text("\n".join(CAMVID_COLOURS))


def data_folder(name: str, data_root: Path, work_dir: Path) -> Path:
    if name in EXPORTS:
        return data_root / EXPORTS[name]
    folder = work_dir / "data" / name
    if not (folder / "classes.txt").exists():
        _write_camvid(data_root / "CamVid", folder, CAMVID[name])
    return folder


def labelled(data: DatasetIndex, split: str) -> Iterator[tuple[Path, np.ndarray]]:
    """Each image, and its classes."""
    class_map = map_classes(data.scan)
    decoder = MaskDecoder.from_values(class_map.values, class_map.classes)
    for item in data.splits[split]:
        assert item.sample.label
        yield Path(item.sample.image), decoder.decode(item.sample.label.read(item.size, "auto"))


def _halve_tiles(index: DatasetIndex, folders: Sequence[Path]) -> None:
    """The halves take tiles in turn, and each tile's exposures get a subfolder."""

    def kind_and_number(pair: tuple[Path, np.ndarray]) -> tuple[str, int]:
        kind, *_, number = pair[0].stem.split("_")
        return kind, int(number)

    tile = 0
    before = ("", 0)
    for image, labels in sorted(labelled(index, "train"), key=kind_and_number):
        kind, number = kind_and_number((image, labels))
        tile += kind != before[0] or number - before[1] > TILE_GAP
        before = kind, number
        save_pair(folders[tile % 2], f"tile{tile}", image, labels)


def labelled_and_new(name: str, data_root: Path, work_dir: Path) -> tuple[Path, Path]:
    """Return two folders without splits: the data's training images, and its validation images."""
    folders = work_dir / "data" / f"{name}-labelled", work_dir / "data" / f"{name}-new"
    if not (folders[1] / "classes.txt").exists():
        index = indexed(data_folder(name, data_root, work_dir), folds=())
        if name == "tiles":
            _halve_tiles(index, folders)
        else:
            for folder, split in zip(folders, ("train", "val"), strict=True):
                for image, labels in labelled(index, split):
                    save_pair(folder, "", image, labels)
        for folder in folders:
            (folder / "classes.txt").write_text("\n".join(map_classes(index.scan).classes))
    return folders
