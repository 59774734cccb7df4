"""The exports of mask files that have a layout of their own."""

import posixpath
import re

import numpy as np
from mmseg.datasets import PascalVOCDataset

from mmseg_moe.utils import InputError

from ..io.file_listing import normalize_path
from ..io.masks import IGNORE_INDEX, MaskFile
from ..mask_decoder import BACKGROUND
from ..problems import DataProblem
from ..samples import ClassList, FoundSamples, Sample
from .class_lists import clean_name, read_class_list
from .export_folder import ExportFolder, basename, parents, reporting_malformed, stem
from .mask_folders import pair_up
from .yolo import class_names, read_settings, stated_splits

_OFFICIAL_NAME = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")


def read_voc(folder: ExportFolder) -> FoundSamples | None:
    """VOC's folders, which CVAT's "Segmentation mask 1.1" uses too, with a ``labelmap.txt``."""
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


def read_roboflow(folder: ExportFolder) -> FoundSamples | None:
    """Roboflow's PNG masks: ``NAME_mask.png`` beside each image, and ``_classes.csv``."""
    masks = [name for name in folder.images if name.endswith("_mask.png")]
    if not masks or not folder.named("_classes.csv"):
        return None
    images = [name for name in folder.images if not name.endswith("_mask.png")]
    found = pair_up(folder, images, masks)
    found.format = "Roboflow masks"
    return found


_IGNORED = ("ignore_label", str(IGNORE_INDEX), "", "~", "null")


def _yolo_classes(names: dict[int, str], mapping: dict) -> ClassList:
    """A value that ``label_mapping`` leaves out is its own class's."""
    targets = {number: number for number in names}
    for value, target in mapping.items():
        targets[int(value)] = IGNORE_INDEX if target in _IGNORED else int(target)
    unknown = set(targets.values()) - {*names, IGNORE_INDEX}
    if unknown:
        raise ValueError(f"names has no class {min(unknown)}")
    pairs = sorted((target, value) for value, target in targets.items() if value >= 0)
    return ClassList(
        names=[names[target] for target, _ in pairs if target != IGNORE_INDEX],
        values=[value for target, value in pairs if target != IGNORE_INDEX],
        ignored_values=[value for target, value in pairs if target == IGNORE_INDEX],
    )


def _mask_stem(image: str, masks_dir: str) -> str | None:
    before, found, after = f"/{stem(image)}".rpartition("/images/")
    return posixpath.normpath(f"{before}/{masks_dir}/{after}").lstrip("/") if found else None


def read_yolo_masks(folder: ExportFolder) -> FoundSamples | None:
    """Ultralytics' semantic masks: a ``data.yaml`` with ``masks_dir``."""
    if not any("masks_dir" in folder.text(name) for name in folder.ending(".yaml", ".yml")):
        return None
    source, settings = read_settings(folder)
    masks_dir = normalize_path(str(settings.get("masks_dir", ""))).strip("/")
    lossless = (name for name in folder.images if not name.lower().endswith((".jpg", ".jpeg")))
    masks = {stem(name): name for name in lossless if f"/{masks_dir}/" in f"/{name}"}
    splits = stated_splits(folder, source, settings)
    found = FoundSamples("YOLO masks")
    for image in folder.images:
        mask = masks.pop(_mask_stem(image, masks_dir) or "", None)
        if mask is not None:
            split = splits.get(image) or folder.split_of(image)
            label = MaskFile(folder.path(mask))
            found.samples.append(Sample(stem(image), folder.path(image), label, split))
    if not found.samples:
        return None
    for mask in masks.values():
        found.orphans.append(DataProblem(folder.path(mask), "it has no image", "Add its image"))

    names = class_names(folder, source, settings) or {}
    mapping = settings.get("label_mapping") or {}
    if len(names) == 1:  # masks of one thing, over a background that has no name
        (name,) = names.values()
        found.class_list = ClassList([name])
        names = {0: BACKGROUND, 1: name} if mapping else {}
    if names:
        with reporting_malformed(folder.path(source), "label_mapping", found.problems):
            found.class_list = _yolo_classes(names, mapping)
    return found


_IMAGE = re.compile(r"(?P<root>(.*/)?)images(?P<part>T[rs])/(?P<case>.+)_(?P<channel>\d{4})")
_MASK = re.compile(r"(.*/)?labelsT[rs]/.+")


def _nnunet_classes(settings: dict) -> ClassList:
    """Version 2 maps names to values, and version 1 values to names."""
    labels = dict(settings["labels"])
    if any(isinstance(value, list) and len(value) > 1 for value in labels.values()):
        # Regions overlap. As in nnU-Net's own predictions, each gives its name to one value.
        regions = [name for name in labels if name not in ("background", "ignore")]
        labels.update(zip(regions, settings["regions_class_order"], strict=True))
    if all(key.isdecimal() for key in labels):
        labels = {name: value for value, name in labels.items()}
    pairs = sorted((int(np.ravel(value)[0]), clean_name(name)) for name, value in labels.items())
    kept = [(value, name) for value, name in pairs if name != "ignore"]
    ignored: list = [value for value, name in pairs if name == "ignore"]
    names = [name for _, name in kept]
    return ClassList(names=names, values=[value for value, _ in kept], ignored_values=ignored)


def read_nnunet(folder: ExportFolder) -> FoundSamples | None:
    """nnU-Net's 2D layout: ``imagesTr/CASE_0000.png``, ``labelsTr/CASE.png``."""
    masks = {stem(name): name for name in folder.images if _MASK.fullmatch(name)}
    if not masks:
        return None
    found = FoundSamples("nnU-Net")
    for image in folder.images:
        match = _IMAGE.fullmatch(stem(image))
        if match is None:
            continue
        if int(match["channel"]):
            raise InputError(
                f"{folder.path(image)} is a further channel of its case. Stack each case's "
                "channels as the bands of one TIFF, named as the first."
            )
        mask = masks.pop(f"{match['root']}labels{match['part']}/{match['case']}", None)
        if mask:
            split = "train" if match["part"] == "Tr" else "test"
            label = MaskFile(folder.path(mask))
            found.samples.append(Sample(stem(image), folder.path(image), label, split))
    if not found.samples:
        return None
    for mask in masks.values():
        found.orphans.append(DataProblem(folder.path(mask), "it has no image", "Add its image"))
    found.class_list = read_class_list(folder)
    for name in folder.named("dataset.json")[:1]:
        with reporting_malformed(folder.path(name), "labels", found.problems):
            found.class_list = _nnunet_classes(folder.documents[name])
            folder.used.add(folder.path(name))
    return found
