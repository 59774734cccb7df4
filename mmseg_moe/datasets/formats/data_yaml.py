"""Ultralytics' ``data.yaml``, which names the classes and the splits."""

import posixpath

import yaml

from mmseg_moe.utils.errors import InputError, first_line

from ..paired_folders import normal
from .class_lists import clean, read_class_list
from .export_folder import SPLITS, ExportFolder, base, parents


def read_settings(folder: ExportFolder) -> tuple[str, dict]:
    """``data.yaml``, with every value as text: to YAML, a class named ``no`` is false."""
    files = sorted(
        folder.ending(".yaml", ".yml"), key=lambda n: (base(n) != "data.yaml", n.count("/"))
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
            return name, content
    return "", {}


def class_names(folder: ExportFolder, source: str, settings: dict) -> dict[int, str] | None:
    if not (names := settings.get("names")):
        names, values = read_class_list(folder)
        if names is None:
            return None
        if values and isinstance(values[0], int):
            names = dict(zip(values, names, strict=True))
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    if isinstance(names, str) or not all(
        str(k).isdecimal() and isinstance(n, str) and n for k, n in pairs
    ):
        raise InputError(f"{folder.path(source)}: names should be a list, or numbers with names")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return dict(sorted((int(key), clean(name)) for key, name in pairs))


def stated_splits(folder: ExportFolder, source: str, settings: dict) -> dict[str, str]:
    """Paths in the file are often from another machine, so only their ends are matched."""
    places = {
        "/".join(parents(name)[:n]) for name in folder.images for n in range(1, name.count("/") + 1)
    }
    places.update(folder.ending(".txt"))
    splits: dict[str, str] = {}
    for key in sorted(SPLITS.keys() & settings.keys(), key=lambda key: SPLITS[key] != "train"):
        for entry in settings[key] if isinstance(settings[key], list) else [settings[key]]:
            parts = normal(entry).strip("/ ").split("/") if isinstance(entry, str) else []
            ends = (posixpath.join(*parents(source), *parts[n:]) for n in range(len(parts)))
            place = next((end for end in ends if end in places), None)
            if place and place.endswith(".txt"):
                lines = filter(None, map(str.strip, folder.text(place).splitlines()))
                members = [folder.find_image(line, place, SPLITS[key]) for line in lines]
            else:
                members = [name for name in folder.images if place and name.startswith(f"{place}/")]
            for name in filter(None, members):
                splits.setdefault(name, SPLITS[key])
    return splits
