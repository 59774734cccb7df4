"""VOC's folders, which CVAT's "Segmentation mask 1.1" uses too, with a ``labelmap.txt``."""

from ..samples import FoundSamples
from .export_folder import ExportFolder, parents
from .mask_folders import pair_up


def read(folder: ExportFolder) -> FoundSamples | None:
    def within(name: str) -> list[str]:
        return [file for file in folder.images if name in map(str.lower, parents(file))]

    masks = within("segmentationclass")
    if not masks:
        return None
    others = [
        n
        for n in folder.images
        if not any(p.lower().startswith("segmentation") for p in parents(n)[folder.shared_depth :])
    ]
    chosen = set(masks)
    images = within("jpegimages") or [name for name in others if name not in chosen]
    return pair_up(folder, images, masks, "CVAT masks" if folder.named("labelmap.txt") else "VOC")
