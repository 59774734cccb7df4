"""Reading every format that a folder holds, and giving each image its best label."""

from collections import defaultdict
from dataclasses import dataclass, field

from mmseg_moe.utils import InputError

from ..io.masks import Author, MaskFile
from ..problems import DataProblem, note_about, raise_problems
from ..samples import FoundSamples, Sample
from . import coco, cvat, label_studio, labelme, mask_folders, yolo
from .export_folder import ExportFolder, basename, stem
from .mask_exports import read_nnunet, read_roboflow, read_voc, read_yolo_masks
from .split_lists import apply_split_lists

# These are ways to pair the same mask files, so only the first that applies is used.
MASK_FORMATS = (read_voc, read_roboflow, read_yolo_masks, read_nnunet, mask_folders.read)
SHAPE_FORMATS = (coco.read, cvat.read, label_studio.read, labelme.read, yolo.read)
JSON_FORMATS = ("COCO", "Label Studio", "LabelMe")
LABEL_SUFFIXES = (".json", ".xml", ".txt")
UNMATCHED_SHARE = 0.05


@dataclass
class FolderContents(FoundSamples):
    """All formats together.

    Attributes:
        images_left_out: For each image that has no sample, why.
    """

    images_left_out: dict[str, str] = field(default_factory=dict)


def _run_readers(folder: ExportFolder) -> tuple[list[FoundSamples], list[InputError]]:
    """What each format found, and the errors of those that cannot be used at all."""
    readings: list[FoundSamples] = []
    errors = []
    has_masks = False
    for reader in [mask_folders.read] if folder.mask_folder else (*MASK_FORMATS, *SHAPE_FORMATS):
        if has_masks and reader in MASK_FORMATS:
            continue
        try:
            found = reader(folder)
        except InputError as error:  # such as boxes in one format, beside polygons in another
            errors.append(error)
            has_masks = True
            continue
        if found is not None:
            readings.append(found)
            has_masks = has_masks or bool(found.samples)
    return readings, errors


def _holds_only_pictures(found: FoundSamples, others: list[FoundSamples]) -> bool:
    """Training tools leave JPEGs with names such as ``val_batch0_labels.jpg`` beside the data."""
    paths = (sample.label.path.lower() for sample in found.samples if sample.label)
    all_lossy = all(path.endswith(mask_folders.JPEG_SUFFIXES) for path in paths)
    return all_lossy and any(len(other.samples) > len(found.samples) > 0 for other in others)


def _preference(sample: Sample) -> tuple[bool, Author, bool]:
    """Lower is better. Of a model's own labels, shapes win, since they name their classes."""
    assert sample.label is not None
    author = sample.label.author()
    is_models_mask = author is Author.MODEL and isinstance(sample.label, MaskFile)
    only_listed = sample.label.is_empty and author is not Author.CORRECTED
    return only_listed, author, is_models_mask


def _label_files(readings: list[FoundSamples]) -> set[str]:
    paths: set[str] = set()
    for found in readings:
        paths.update(sample.label.path for sample in found.samples if sample.label)
        paths.update(found.left_out, (orphan.path for orphan in found.orphans))
    return paths - {""}


def _choose_labels(readings: list[FoundSamples], contents: FolderContents) -> list[str]:
    """Fill ``contents`` with one sample for each image, and return each sample's format."""
    label_files = _label_files(readings)
    candidates = defaultdict(list)
    for found in readings:
        for sample in found.samples:
            if sample.image not in label_files:
                candidates[sample.image].append((sample, found.format))
    formats = []
    for choices in candidates.values():
        # A correction that lies in no split's folder stays in its image's split.
        split = next((sample.split for sample, _ in choices if sample.split), None)
        if len(choices) > 1:
            choices.sort(key=lambda choice: _preference(choice[0]))
        contents.samples.append(choices[0][0]._replace(split=split))
        formats.append(choices[0][1])
        for sample, _ in choices[1:]:
            if sample.label and sample.label.path:
                contents.left_out[sample.label.path] = "label images that have other labels too"
    return formats


def _unread_labels(folder: ExportFolder, label_files: set[str]) -> dict[str, str]:
    """By the stem of the image that they seem to be for: files that no format has claimed."""
    unread = {}
    for name in folder.ending(*LABEL_SUFFIXES):
        path = folder.path(name)
        if path not in label_files and path not in folder.used:
            own_stem = stem(basename(name))
            unread[own_stem] = unread[stem(own_stem)] = path  # `a.json`, or `a.jpg.json`
    return unread


def _require_no_lost_labels(
    folder: ExportFolder, contents: FolderContents, label_files: set[str]
) -> None:
    """An image with no label file is not background if a file that we cannot read is for it."""
    unread = _unread_labels(folder, label_files)
    for sample in contents.samples:
        path = unread.get(basename(sample.name))
        if path and sample.label and not sample.label.path:
            cause = f"it seems to label {basename(sample.image)}, in a format that is not read"
            contents.problems.append(DataProblem(path, cause, "Export it again, or remove it"))


def _raise_for_no_samples(
    folder: ExportFolder, readings: list[FoundSamples], errors: list[InputError]
) -> None:
    raise_problems(folder.problems + folder.bad_documents)
    if errors:
        raise errors[-1]
    for found in reversed(readings):
        raise_problems(found.problems + found.orphans)
    raise InputError(
        f"{folder.root} has {len(folder.images)} image(s), and no labels in a known format. "
        "Expected images/ and masks/, or masks named like NAME_mask.png, or a segmentation export "
        "of COCO, YOLO, LabelMe, CVAT, Roboflow, Label Studio, nnU-Net or VOC, with its images. "
        "If the masks are in a folder of another name, pass it as --masks."
    )


def read_all_formats(folder: ExportFolder) -> FolderContents:
    readings, errors = _run_readers(folder)
    readings = [found for found in readings if not _holds_only_pictures(found, readings)]
    contents = FolderContents()
    formats = _choose_labels(readings, contents)
    if not contents.samples:
        _raise_for_no_samples(folder, readings, errors)
    label_files = _label_files(readings)
    not_unlabelled = label_files | {sample.image for sample in contents.samples}
    unlabelled = [path for path in map(folder.path, folder.images) if path not in not_unlabelled]
    if errors and len(unlabelled) > len(contents.samples):
        raise errors[-1]
    contents.images_left_out = dict.fromkeys(unlabelled, "have no labels")
    contents.notes += [f"Not read: {error}" for error in errors]

    used_formats = dict.fromkeys(formats)
    contents.format = " and ".join(used_formats)
    some_lack_labels = unlabelled or any(s.label and s.label.is_empty for s in contents.samples)
    for found in readings:
        contents.left_out.update(found.left_out)
        for orphan in found.orphans:
            contents.left_out[orphan.path] = "label images that are not there"
        if found.format in used_formats or some_lack_labels:
            contents.problems += found.problems
        if found.format in used_formats:
            contents.class_list = contents.class_list or found.class_list
            contents.shape_names += found.shape_names
            contents.orphans += found.orphans
            contents.notes += found.notes
    contents.shape_names = list(dict.fromkeys(contents.shape_names))

    # Leftovers on both sides mean that the names differ, not that some data is unlabelled.
    many = max(2, UNMATCHED_SHARE * (len(contents.orphans) + len(contents.samples)))
    if min(len(contents.orphans), len(unlabelled)) >= many:
        contents.problems += contents.orphans
    if not used_formats.keys().isdisjoint(JSON_FORMATS):
        contents.problems += folder.bad_documents
    for problem in folder.bad_documents:
        contents.left_out[problem.path] = "are not valid JSON"
    contents.problems += folder.problems

    for image in apply_split_lists(folder, contents, formats):
        contents.images_left_out[image] = "are in no split list"
    if not contents.samples:
        raise InputError(f"The split lists of {folder.root} name none of its labelled images")
    _require_no_lost_labels(folder, contents, label_files)
    implied = [s.image for s in contents.samples if s.label and not s.label.path]
    contents.notes += note_about(implied, "image(s) have no label file, which YOLO takes as empty")
    return contents
