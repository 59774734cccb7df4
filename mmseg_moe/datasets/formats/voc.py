"""VOC's folders, which CVAT's "Segmentation mask 1.1" uses too, with a ``labelmap.txt``."""

import re

from mmseg.datasets import PascalVOCDataset

from ..samples import ClassList, FoundSamples
from .export_folder import ExportFolder, basename, parents
from .mask_folders import pair_up

_OFFICIAL_NAME = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")


def read(folder: ExportFolder) -> FoundSamples | None:
    masks = []
    photos = []
    other_masks = []
    other_images = []
    for name in folder.images:
        folders = [part.lower() for part in parents(name)]
        if "segmentationclass" in folders:
            masks.append(name)
        elif "jpegimages" in folders:
            photos.append(name)
        elif any(part.startswith("segmentation") for part in folders[folder.shared_depth :]):
            other_masks.append(name)
        else:
            other_images.append(name)
    if not masks:
        return None
    found = pair_up(folder, photos or other_images, masks)
    found.format = "CVAT masks" if folder.named("labelmap.txt") else "VOC"
    for name in other_masks:
        found.left_out[folder.path(name)] = "are other renderings of the labels"
    is_official = all(_OFFICIAL_NAME.fullmatch(basename(sample.name)) for sample in found.samples)
    if found.class_list is None and is_official:
        names = list(PascalVOCDataset.METAINFO["classes"])
        found.class_list = ClassList(names, list(range(len(names))), ignored_values=[255])
    return found
