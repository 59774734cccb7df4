"""A folder of images and masks that a model labelled, inside a work directory."""

import os
import shutil
from pathlib import Path

import numpy as np

from mmseg_moe.utils.files import Output, atomic_write, text_digest
from mmseg_moe.visualization.label_maps import Palette, write_labels


class ModelLabels:
    def __init__(self, folder: Path, palette: Palette) -> None:
        self.folder, self.palette = folder, palette
        self.names: list[str] = []

    def add(self, image: str, labels: np.ndarray) -> None:
        """``labels`` are for the image upright. The image itself is linked, where links exist."""
        source = Path(os.path.abspath(image))
        name = f"{source.stem[:80]}-{text_digest(str(source))[:6]}"
        link = self.folder / "images" / f"{name}{source.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(link):
            try:
                link.symlink_to(source)
            except OSError:
                shutil.copyfile(source, link)
        write_labels(labels, self.palette, Output(self.folder / "masks" / f"{name}.png", name))
        self.names.append(name)

    def dataset(self) -> dict:
        """Settings for a data set of just what was added: an earlier attempt may have left more."""
        listing = self.folder / "model-labelled.txt"
        with atomic_write(listing) as stream:
            stream.write("\n".join(sorted(self.names)).encode(errors="surrogateescape"))
        return {
            "type": "SceneDataset",
            "data_prefix": {"img_path": "images", "seg_map_path": "masks"},
            "ann_file": listing.name,
            "ignore_index": 255,
            "exif": "apply",
        }
