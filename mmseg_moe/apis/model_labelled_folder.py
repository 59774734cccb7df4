"""A folder of images and masks that a model labelled, inside a work directory."""

import os
import re
import shutil
from pathlib import Path

import numpy as np

from mmseg_moe.utils.cache import file_stamp, text_digest
from mmseg_moe.utils.files import atomic_write, reporting_unwritable
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.label_maps import Palette, write_labels

MODEL_LABELLED_LIST = "model-labelled.txt"


class ModelLabels:
    """The folder holds the images too, so that it outlasts them and moves with the run."""

    def __init__(self, folder: Path, palette: Palette) -> None:
        self.folder = folder
        self.palette = palette
        self.names: list[str] = []

    def add(self, image: str, labels: np.ndarray) -> None:
        """``labels`` are for the image upright."""
        source = Path(image).resolve()
        readable_stem = re.sub(r"[^\w.-]", "_", Path(image).stem[:60]).lstrip(".")
        name = f"{readable_stem}-{text_digest(file_stamp(str(source))[:4])[:8]}"
        copy = self.folder / "images" / f"{name}{Path(image).suffix}"
        with reporting_unwritable(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            try:
                os.link(source, copy)
            except OSError:  # it is on another file system
                shutil.copyfile(source, copy)
        write_labels(labels, self.palette, Output(self.folder / "masks" / f"{name}.png", name))
        self.names.append(name)

    def write_list(self) -> None:
        """Of just what was added: an earlier attempt may have left more."""
        with atomic_write(self.folder / MODEL_LABELLED_LIST) as stream:
            stream.write("\n".join(sorted(self.names)).encode())

    def dataset(self, metainfo: dict, pipeline: list[dict]) -> dict:
        self.write_list()
        return {
            "type": "SceneDataset",
            "data_root": self.folder,
            "data_prefix": {"img_path": "images", "seg_map_path": "masks"},
            "ann_file": MODEL_LABELLED_LIST,
            "ignore_index": 255,
            "exif": "apply",
            "metainfo": metainfo,
            "pipeline": pipeline,
        }
