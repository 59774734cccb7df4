"""Roboflow's PNG masks: ``NAME_mask.png`` beside each image, and ``_classes.csv``."""

from ..samples import FoundSamples
from .export_folder import ExportFolder
from .mask_folders import pair_up


def read(folder: ExportFolder) -> FoundSamples | None:
    masks = [name for name in folder.images if name.endswith("_mask.png")]
    if not masks or not folder.named("_classes.csv"):
        return None
    images = [name for name in folder.images if not name.endswith("_mask.png")]
    found = pair_up(folder, images, masks)
    found.format = "Roboflow masks"
    return found
