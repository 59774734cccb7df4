"""What MMSeg's own data sets and loaders would make of the files, so that it can be checked."""

import os

from mmseg.datasets import BaseSegDataset

from .images import open_image, orientation
from .masks import VOID, MaskCoding, RawMask
from .pairs import Pair, find_pairs
from .problems import DataProblem

REMEDY = "Use a SceneDataset, as `mmseg-moe init` writes"


def stock_pairs(dataset: BaseSegDataset) -> tuple[list[Pair], list[DataProblem]]:
    items = dataset.load_data_list()
    pairs = [Pair(item["img_path"], item["img_path"], item.get("seg_map_path")) for item in items]
    images, masks = dataset.data_prefix.get("img_path"), dataset.data_prefix.get("seg_map_path")
    if os.path.isfile(dataset.ann_file) or not (images and masks and os.path.isdir(masks)):
        return pairs, []
    taken = {os.path.normpath(pair.image) for pair in pairs}
    on_disk, _ = find_pairs(
        images, masks, image_suffix=dataset.img_suffix, mask_suffix=dataset.seg_map_suffix
    )
    cause = f"{type(dataset).__name__} skips it, as its name does not end in {dataset.img_suffix}"
    skipped = [pair.image for pair in on_disk if os.path.normpath(pair.image) not in taken]
    return pairs, [DataProblem(image, cause, REMEDY) for image in skipped]


def stock_coding(dataset: BaseSegDataset, ignore_index: int) -> MaskCoding:
    """Follow ``LoadAnnotations``: shift the labels down, then apply the label map."""
    classes = len(dataset.metainfo.get("classes") or ())
    steps = dataset.pipeline.transforms
    reduce = dataset.reduce_zero_label or any(getattr(s, "reduce_zero_label", 0) for s in steps)
    by_number = {}
    for value in range(256):
        label = (VOID if value in (0, VOID) else value - 1) if reduce else value
        label = (dataset.label_map or {}).get(label, label)
        if label == ignore_index or label < classes:
            by_number[value] = VOID if label == ignore_index else label
    return MaskCoding(by_number, {}, implicit_void=by_number.get(255) == VOID)


def stock_misreading(pair: Pair, mask: RawMask) -> None:
    if mask.mode == "P" and mask.numbers and set(mask.numbers) <= {0, 255}:
        mask.numbers = mask.used.tolist()  # black and white: the indices are what MMSeg reads
    if mask.mode not in ("L", "P", "1", "I", "I;16") or mask.numbers != mask.used.tolist():
        raise DataProblem(mask.path, "LoadAnnotations cannot read labels from colours", REMEDY)
    with open_image(pair.image) as image:
        turn, square = orientation(image), image.width == image.height
    if turn != 1 and (turn < 5 or square):
        raise DataProblem(pair.image, "its EXIF tag turns it, and perhaps not its mask", REMEDY)
