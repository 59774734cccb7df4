"""nnU-Net's 2D layout: ``imagesTr/CASE_0000.png``, ``labelsTr/CASE.png`` and ``dataset.json``."""

import re

from mmseg_moe.utils.errors import InputError

from ..io.masks import MaskFile
from ..problems import DataProblem
from ..samples import ClassList, FoundSamples, Sample
from .class_lists import clean_name, read_class_list
from .export_folder import ExportFolder, reporting_malformed, stem

_IMAGE = re.compile(r"(?P<root>(.*/)?)images(?P<part>T[rs])/(?P<case>.+)_(?P<channel>\d{4})")
_MASK = re.compile(r"(.*/)?labelsT[rs]/.+")


def _class_list(labels: dict) -> ClassList:
    """Version 2 maps names to values, and version 1 values to names."""
    if all(key.isdecimal() for key in labels):
        labels = {name: value for value, name in labels.items()}
    pairs = sorted((int(value), clean_name(name)) for name, value in labels.items())
    kept = [(value, name) for value, name in pairs if name != "ignore"]
    return ClassList(
        names=[name for _, name in kept],
        values=[value for value, _ in kept],
        ignored_values=[value for value, name in pairs if name == "ignore"],
    )


def read(folder: ExportFolder) -> FoundSamples | None:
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
            found.class_list = _class_list(folder.documents[name]["labels"])
            folder.used.add(folder.path(name))
    return found
