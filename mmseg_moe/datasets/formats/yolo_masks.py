"""Ultralytics' semantic masks: a ``data.yaml`` with ``masks_dir``."""

import posixpath

from ..class_mapping import BACKGROUND
from ..io.masks import IGNORE_INDEX, MaskFile
from ..paired_folders import normal
from ..problems import note_about
from ..samples import FoundSamples, Sample
from .data_yaml import class_names, read_settings, stated_splits
from .export_folder import ExportFolder, parents, reporting_malformed, split_named, stem

_IGNORED = ("ignore_label", str(IGNORE_INDEX), "", "~", "null")


def _apply_mapping(found: FoundSamples, names: dict[int, str], mapping: dict) -> None:
    """A value that the mapping leaves out is its own class's."""
    targets = {number: number for number in names}
    targets.update(
        {int(v): IGNORE_INDEX if to in _IGNORED else int(to) for v, to in mapping.items()}
    )
    if strangers := set(targets.values()) - {*names, IGNORE_INDEX}:
        raise ValueError(f"names has no class {min(strangers)}")
    pairs = sorted((to, value) for value, to in targets.items() if value >= 0)
    found.void = [value for to, value in pairs if to == IGNORE_INDEX]
    found.values = [value for to, value in pairs if to != IGNORE_INDEX]
    found.classes = [names[to] for to, _ in pairs if to != IGNORE_INDEX]


def _mask_stem(image: str, masks_dir: str) -> str | None:
    before, found, after = f"/{stem(image)}".rpartition("/images/")
    return posixpath.normpath(f"{before}/{masks_dir}/{after}").lstrip("/") if found else None


def read(folder: ExportFolder) -> FoundSamples | None:
    source, settings = read_settings(folder)
    masks = {stem(n): n for n in folder.images if not n.lower().endswith((".jpg", ".jpeg"))}
    masks_dir = normal(str(settings.get("masks_dir", ""))).strip("/")
    wanted = {name: key for name in folder.images if (key := _mask_stem(name, masks_dir))}
    if not masks_dir or masks.keys().isdisjoint(wanted.values()):
        return None
    found, splits = FoundSamples(format="YOLO masks"), stated_splits(folder, source, settings)
    for image, key in wanted.items():
        if key in masks:
            split, label = splits.get(image), MaskFile(folder.path(masks[key]))
            split = split or split_named(*parents(image)[folder.shared_depth :])
            found.samples.append(Sample(stem(image), folder.path(image), label, split))
        else:
            found.unlabelled.append(folder.path(image))
    unused = masks.keys() - wanted.values()
    orphans = [folder.path(masks[key]) for key in sorted(unused) if f"/{masks_dir}/" in f"/{key}"]
    found.notes += note_about(orphans, "mask(s) have no image, and are left out")
    names = class_names(folder, source, settings) or {}
    if len(names) == 1:  # masks of one thing, over a background that has no name
        found.classes = list(names.values())
        names = {0: BACKGROUND, 1: found.classes[0]} if settings.get("label_mapping") else {}
    if names:
        with reporting_malformed(folder.path(source), "label_mapping", found.problems):
            _apply_mapping(found, names, settings.get("label_mapping") or {})
    return found
