"""Ultralytics' semantic masks: a ``data.yaml`` with ``masks_dir``."""

import posixpath

from ..io.file_listing import normalize_path
from ..io.masks import IGNORE_INDEX, MaskFile
from ..mask_decoder import BACKGROUND
from ..problems import DataProblem
from ..samples import ClassList, FoundSamples, Sample
from .data_yaml import class_names, read_settings, stated_splits
from .export_folder import ExportFolder, reporting_malformed, stem

_IGNORED = ("ignore_label", str(IGNORE_INDEX), "", "~", "null")


def _class_list(names: dict[int, str], mapping: dict) -> ClassList:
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


def read(folder: ExportFolder) -> FoundSamples | None:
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
            found.class_list = _class_list(names, mapping)
    return found
