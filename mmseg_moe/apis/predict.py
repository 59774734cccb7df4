"""Predicting for files and folders."""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..datasets.images import read_image
from ..datasets.pairs import image_files
from ..errors import InputError
from ..files import atomic_write, require_absent
from ..visualization.label_maps import is_ours, label_image, overlay, require_free, save_image
from .predictor import Predictor

OUTPUT_SUFFIXES = {"masks": ".png", "overlays": ".jpg", "explain": ".png"}


def _repeats(names: dict[Path, Path]) -> set[Path]:
    """Case is folded, as it is on macOS and Windows."""
    counts = Counter(str(name).casefold() for name in names.values())
    return {file for file, name in names.items() if counts[str(name).casefold()] > 1}


def name_outputs(inputs: Sequence[str | Path], out: Path) -> dict[Path, Path]:
    """Give each image a distinct relative name, without a suffix."""
    own_folders = [Path(os.path.abspath(out / kind)) for kind in OUTPUT_SUFFIXES]
    names: dict[Path, Path] = {}
    for source in (Path(os.path.abspath(item)) for item in inputs):
        if not source.exists():
            raise InputError(f"{source} does not exist")
        if not source.is_dir():
            names.setdefault(source, Path(source.name))
            continue
        for file in map(Path, image_files(source)):
            ours = (f for f in own_folders if f.is_relative_to(source) and f != source)
            if not (any(map(file.is_relative_to, ours)) and is_ours(file)):
                names.setdefault(file, file.relative_to(source))
    if not names:
        raise InputError(f"There are no images in {', '.join(map(str, inputs))}")
    if _repeats(names):
        parent = os.path.commonpath([file.parent for file in names])
        names = {file: file.relative_to(parent) for file in names}
    stems = {file: name.with_suffix("") for file, name in names.items()}
    stems.update({file: names[file] for file in _repeats(stems)})  # a.jpg beside a.png
    for number, file in enumerate(sorted(_repeats(stems)), 1):  # a.jpg beside a.JPG
        stems[file] = Path(f"{stems[file]}~{number}")
    if clashes := _repeats(stems):
        raise InputError(f"Rename one of these, whose outputs would collide: {sorted(clashes)}")
    return stems


def predict_files(
    predictor: Predictor, inputs: Sequence[str | Path], out: str | Path, *, explain: bool = False
) -> list[InputError]:
    """Write every readable image's results below ``out``; return the others' errors."""
    out = Path(out)
    if explain and not predictor.explains:
        raise InputError("--explain needs one of this package's decode heads")
    kinds = [] if predictor.is_classifier else ["masks", "overlays"] + ["explain"] * explain
    targets = {
        file: {kind: out / kind / f"{name}{OUTPUT_SUFFIXES[kind]}" for kind in kinds}
        for file, name in name_outputs(inputs, out).items()
    }
    sources = {file.resolve() for file in targets}
    for path in (path for paths in targets.values() for path in paths.values()):
        if path.resolve() in sources:
            raise InputError(f"{path} is an input. Choose another --out.")
        require_free(path)
    if predictor.is_classifier:
        require_absent(out / "predictions.json")

    failures, rankings = [], {}
    for file, paths in tqdm(targets.items(), desc="Predicting", unit="image"):
        try:
            rgb = read_image(file)
        except InputError as error:
            tqdm.write(str(error), file=sys.stderr)
            failures.append(InputError(str(error)))
            continue
        result = predictor(rgb)
        if predictor.is_classifier:
            best = np.argsort(-result)[:5]
            rankings[str(file)] = {predictor.classes[k]: round(float(result[k]), 4) for k in best}
            continue
        save_image(label_image(result, predictor.palette), paths["masks"])
        save_image(overlay(rgb, result, predictor.palette), paths["overlays"])
        if explain:
            save_image(predictor.explain(rgb, result), paths["explain"])
    if predictor.is_classifier:
        with atomic_write(out / "predictions.json") as stream:
            stream.write(json.dumps(rankings, indent=1).encode())
    return failures
