"""What MMSeg's own data sets and loaders would make of the files, so that it can be checked."""

import os

from mmseg.datasets import BaseSegDataset

from ..io.masks import IGNORE_INDEX, MaskFile
from ..mask_decoder import MaskDecoder
from ..paired_folders import find_pairs
from ..problems import DataProblem
from ..samples import FoundSamples, Sample
from .sample_stats import SampleStats

REMEDY = "Use a config that `mmseg-moe init` writes"


def mmseg_samples(dataset: BaseSegDataset) -> FoundSamples:
    result = FoundSamples()
    images = dataset.data_prefix.get("img_path")
    masks = dataset.data_prefix.get("seg_map_path")
    for item in dataset.load_data_list():
        image = item["img_path"]
        mask = item.get("seg_map_path")
        result.samples.append(Sample(os.path.basename(image), image, mask and MaskFile(mask)))
    if os.path.isfile(dataset.ann_file) or not (images and masks and os.path.isdir(masks)):
        return result
    taken = {os.path.normpath(sample.image) for sample in result.samples}
    on_disk = find_pairs(
        images, masks, image_suffix=dataset.img_suffix, mask_suffix=dataset.seg_map_suffix
    )
    cause = f"{type(dataset).__name__} skips it, as its name does not end in {dataset.img_suffix}"
    skipped = [s.image for s in on_disk.samples if os.path.normpath(s.image) not in taken]
    result.problems += [DataProblem(image, cause, REMEDY) for image in skipped]
    result.problems += [p for p in on_disk.problems if "cannot be listed" in p.args[1]]
    result.notes = on_disk.notes
    return result


def mmseg_decoder(dataset: BaseSegDataset, ignore_index: int) -> MaskDecoder:
    """Follow ``LoadAnnotations``: shift the labels down, then apply the label map."""
    classes = len(dataset.metainfo.get("classes") or ())
    steps = dataset.pipeline.transforms
    reduce = dataset.reduce_zero_label or any(getattr(s, "reduce_zero_label", 0) for s in steps)
    by_number = {}
    for value in range(256):
        label = (IGNORE_INDEX if value in (0, IGNORE_INDEX) else value - 1) if reduce else value
        label = (dataset.label_map or {}).get(label, label)
        if label == ignore_index or label < classes:
            by_number[value] = IGNORE_INDEX if label == ignore_index else label
    return MaskDecoder(by_number, {}, implicit_void=by_number.get(255) == IGNORE_INDEX)


def require_readable_by_mmseg(stats: SampleStats) -> None:
    mask = stats.mask
    image = stats.sample.image
    if stats.orientation != 1 and (stats.orientation < 5 or stats.size[0] == stats.size[1]):
        raise DataProblem(image, "its EXIF tag turns it, and perhaps not its mask", REMEDY)
    if mask is None:
        return
    if mask.mode == "P" and mask.numbers and set(mask.numbers) <= {0, 255}:
        mask.numbers = mask.used.tolist()  # black and white: the indices are what MMSeg reads
    if mask.path.lower().endswith((".jpg", ".jpeg")):
        raise DataProblem(mask.path, "LoadAnnotations reads a lossy mask's noise as labels", REMEDY)
    if mask.mode not in ("L", "P", "1", "I", "I;16") or mask.numbers != mask.used.tolist():
        raise DataProblem(mask.path, "LoadAnnotations cannot read labels from colours", REMEDY)
