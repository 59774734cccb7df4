"""Matching the images and masks of two folders that a config names, dropping nothing."""

import os
from collections import defaultdict

from mmseg_moe.utils import read_text

from .io.file_listing import IMAGE_SUFFIXES, list_files, normalize_path
from .io.masks import MaskFile
from .problems import DataProblem
from .samples import FoundSamples, Sample


def _tag(suffix: str) -> str:
    """What a suffix such as ``_mask.png`` adds to a name. Its extension is not binding."""
    return suffix.rpartition(".")[0] if "." in suffix else suffix


def _by_name(folder: str, suffix: str, result: FoundSamples) -> dict[str, list[str]]:
    files = defaultdict(list)
    tag = _tag(suffix)
    prefix = os.path.join(folder, "")
    found = list_files(folder)
    result.problems += found.problems
    result.notes += found.notes()
    for path in found.images:
        name = normalize_path(os.path.splitext(path.removeprefix(prefix))[0])
        if name.endswith(tag):
            files[name.removesuffix(tag)].append(path)
    return dict(files)


def _listed_names(split: str, known: dict, tag: str, problems: list[DataProblem]) -> list[str]:
    names: dict[str, None] = {}
    for number, line in enumerate(read_text(split).splitlines(), 1):
        name = normalize_path(line if normalize_path(line) in known else line.strip())
        name = name.removeprefix("./")
        if name not in known and name.lower().endswith(IMAGE_SUFFIXES):
            name = os.path.splitext(name)[0].removesuffix(tag)
        if name in names:
            problems.append(DataProblem(split, f"line {number} repeats {name!r}", "List it once"))
        elif name in known:
            names[name] = None
        elif name:
            cause = f"line {number}, {line.strip()[:80]!r}, names no image"
            problems.append(DataProblem(split, cause, "Give one image's name on each line"))
    return list(names)


def find_pairs(
    image_dir: str,
    mask_dir: str | None,
    split: str | None = None,
    *,
    image_suffix: str = "",
    mask_suffix: str = "",
) -> FoundSamples:
    """Pair the images that ``split`` lists, or all of them, whatever their extensions."""
    result = FoundSamples()
    images = _by_name(image_dir, image_suffix, result)
    masks = _by_name(mask_dir, mask_suffix, result) if mask_dir else {}
    if mask_dir and os.path.samefile(image_dir, mask_dir):
        mask_files = {path for paths in masks.values() for path in paths}
        images = {name: paths for name, paths in images.items() if mask_files.isdisjoint(paths)}
    problems = result.problems
    if split:
        names = _listed_names(split, images, _tag(image_suffix), problems)
    else:
        names = sorted(images)
        lone = [paths[0] for name, paths in masks.items() if name not in images]
        cause = f"it has no image in {image_dir}"
        problems += [DataProblem(path, cause, "Add one, or remove the mask") for path in lone]
    for name in names:
        twins = max(images[name], masks.get(name, []), key=len)
        if mask_dir and name not in masks:
            cause = f"it has no mask in {mask_dir}"
            problems.append(DataProblem(images[name][0], cause, "Add one, or remove the image"))
        elif len(twins) > 1:
            cause = f"{twins[1]} has the same name, so the pairing is ambiguous"
            problems.append(DataProblem(twins[0], cause, "Rename or remove one of them"))
        else:
            label = MaskFile(masks[name][0]) if mask_dir else None
            result.samples.append(Sample(name, images[name][0], label))
    if not names and not problems:
        problems.append(DataProblem(split or image_dir, "it has no images", "Check the path"))
    return result
