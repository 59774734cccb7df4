"""Label formats. Each module has ``read(folder)``, which gives ``None`` for other formats."""

from dataclasses import replace
from pathlib import Path

from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import text_digest

from ..analysis.sample_stats import file_stamp
from ..io.zip_files import unpacked
from ..problems import note_about, raise_problems
from ..samples import FoundSamples
from . import coco, cvat, label_studio, labelme, mask_folders, roboflow, voc, yolo, yolo_masks
from .export_folder import ExportFolder

# Where a folder holds several, the first that labels most images is read. Masks come first, being
# what shapes become.
FORMATS = (voc, roboflow, yolo_masks, mask_folders, coco, cvat, label_studio, labelme, yolo)
IN_JSON = (coco, label_studio, labelme)
_last: dict[str, FoundSamples] = {}


def is_data(name: str | Path) -> bool:
    path = Path(name).expanduser()
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())


def _read(folder: ExportFolder) -> FoundSamples:
    refusals: list[InputError | FoundSamples] = []
    readings: list[FoundSamples] = []
    for reader in FORMATS:
        try:
            found = reader.read(folder)
        except InputError as error:  # say, boxes in one format beside polygons in another
            refusals.append(error)
            continue
        if found and reader in IN_JSON:
            found.problems += folder.bad_documents
        if found and found.samples:
            readings.append(found)
            if len(found.samples) >= len(found.unlabelled):
                break
        elif found:
            refusals.append(found)
    if not readings:
        raise_problems(folder.problems + folder.bad_documents)
        for refusal in reversed(refusals):
            if isinstance(refusal, InputError):
                raise refusal
            raise_problems(refusal.problems)
        raise InputError(
            f"{folder.root} has {len(folder.images)} image(s), and no labels that I know. Expected "
            "images/ and masks/, or masks named like NAME_mask.png, or a segmentation export of "
            "COCO, YOLO, LabelMe, CVAT, Roboflow, Label Studio or VOC, with its images."
        )
    found = max(readings, key=lambda reading: len(reading.samples))
    ignored = [problem.args[0] for problem in folder.bad_documents if problem not in found.problems]
    found.problems += folder.problems
    found.notes += [
        *folder.notes,
        *note_about(ignored, "JSON file(s) cannot be read, and are left out"),
        *note_about(found.unlabelled, "image(s) have no labels, and are left out"),
    ]
    return found


def read_labels(data: str | Path, mask_suffix: str = "", images: str = "") -> FoundSamples:
    """Whatever a folder or a zip holds. Nothing is ever written into it.

    Args:
        mask_suffix: Which masks to take, where images have several.
        images: Which folder of images to take, where masks have several.
    """
    root = Path(data).expanduser()
    if not is_data(root):
        raise InputError(f"Not found: {root}. Name the data's folder, in a config by --data-root.")
    folder = ExportFolder(root if root.is_dir() else unpacked(root), mask_suffix, images)
    # A run asks once for each split, and a large annotation file is slow to parse.
    stamps = [file_stamp(folder.path(name)) for name in folder.others]
    key = text_digest(Path.cwd(), folder.root, mask_suffix, images, folder.images, stamps)
    if key not in _last or folder.problems:
        _last.clear()
        _last[key] = _read(folder)
    found = _last[key]
    return replace(found, problems=list(found.problems), notes=list(found.notes))
