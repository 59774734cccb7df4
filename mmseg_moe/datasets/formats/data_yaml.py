"""Ultralytics' ``data.yaml``, which names the classes and the splits."""

import posixpath
from itertools import accumulate

import yaml

from mmseg_moe.utils.errors import InputError, first_line

from ..io.file_listing import normalize_path
from .class_lists import clean_name, read_class_list
from .export_folder import ExportFolder, basename, parents, path_endings
from .split_names import SPLITS


def read_settings(folder: ExportFolder) -> tuple[str, dict]:
    """``data.yaml``, with every value as text: to YAML, a class named ``no`` is false."""
    files = sorted(
        folder.ending(".yaml", ".yml"), key=lambda n: (basename(n) != "data.yaml", n.count("/"))
    )
    for name in files:
        try:
            content = yaml.load(folder.text(name), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            where = getattr(error, "problem_mark", None)
            cause = f"{getattr(error, 'problem', None) or first_line(error)}"
            raise InputError(
                f"{folder.path(name)} is not valid YAML: {cause}"
                + (f", on line {where.line + 1}" if where else "")
            ) from error
        if isinstance(content, dict) and "names" in content:
            folder.used.add(folder.path(name))
            return name, content
    return "", {}


def class_names(folder: ExportFolder, source: str, settings: dict) -> dict[int, str] | None:
    """By their numbers: from ``data.yaml``, or else from a class list."""
    names = settings.get("names")
    if not names:
        class_list = read_class_list(folder)
        if class_list is None:
            return None
        numbered = [entry for entry in class_list.entries() if isinstance(entry[0], int)]
        names = dict(numbered) or class_list.names
    pairs = list(names.items() if isinstance(names, dict) else enumerate(names))
    is_valid = all(str(key).isdecimal() and isinstance(name, str) and name for key, name in pairs)
    if isinstance(names, str) or not is_valid:
        raise InputError(f"{folder.path(source)}: names should be a list, or numbers with names")
    return dict(sorted((int(key), clean_name(name)) for key, name in pairs))


def _members(folder: ExportFolder, place: str, split: str) -> list[str]:
    """The images in a folder, or on a list."""
    if not place.endswith(".txt"):
        return [name for name in folder.images if name.startswith(f"{place}/")]
    folder.used.add(folder.path(place))
    lines = filter(None, map(str.strip, folder.text(place).splitlines()))
    return list(filter(None, (folder.find_image(line, place, split) for line in lines)))


def stated_splits(folder: ExportFolder, source: str, settings: dict) -> dict[str, str]:
    """Each image's split. Paths are often from another machine, so only their ends are matched."""
    places = set(folder.ending(".txt"))
    for name in folder.images:
        places.update(accumulate(parents(name), posixpath.join))
    splits: dict[str, str] = {}
    for key in sorted(SPLITS.keys() & settings.keys(), key=lambda key: SPLITS[key] != "train"):
        entries = settings[key] if isinstance(settings[key], list) else [settings[key]]
        for entry in entries:
            endings = path_endings(normalize_path(str(entry)).strip("/ "))
            candidates = (posixpath.join(*parents(source), ending) for ending in endings)
            place = next(filter(places.__contains__, candidates), None)
            if place is not None:
                for name in _members(folder, place, SPLITS[key]):
                    splits.setdefault(name, SPLITS[key])
    return splits
