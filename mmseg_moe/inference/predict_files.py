"""``mmseg-moe predict``: results for files and folders."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from mmseg_moe.datasets.io.places import place_of
from mmseg_moe.datasets.problems import DataProblem, note_about
from mmseg_moe.utils import say_notes
from mmseg_moe.utils.cache import text_digest
from mmseg_moe.utils.console import Progress, show
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import file_digest
from mmseg_moe.utils.machine import available_cores
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.label_maps import (
    overlay,
    to_viewable_rgb,
    write_jpeg,
    write_labels,
    write_png,
)

from .familiarity import NOT_CHECKED
from .file_names import find_inputs, is_video, output_stems
from .maps import write_geojson, write_geotiff
from .polygons import CocoFile, write_labelme
from .predictor import Predictor
from .results_table import ResultsTable
from .streaming import MANY, TRIAL, Result, choose_arithmetic, stream, write_behind

MAX_WRITERS = 8
PICTURES = ("overlays", "explain", "probabilities")
SUFFIXES = {"masks": ".png", "overlays": ".jpg", "explain": ".png", "labelme": ".json"}
SUFFIXES.update(geojson=".geojson", probabilities=".npy")


def source_digest(file: Path) -> str:
    """An image is the same source only if it has the same bytes."""
    with suppress(OSError):  # reading it will report that
        return file_digest(file)
    return str(file)


def _outputs(
    predictor: Predictor, file: Path, stem: Path, out: Path, kinds: Sequence[str]
) -> dict[str, Output]:
    source = source_digest(file)
    if is_video(file):
        return {"video": Output(out / "overlays" / f"{stem}.mp4", source)}
    paths = {kind: out / kind / f"{stem}{SUFFIXES[kind]}" for kind in kinds}
    place = None
    with suppress(DataProblem):  # predicting it will report that
        place = place_of(file)
    if place:
        paths["map"] = out / "masks" / f"{stem}.tif"
    if "geojson" in kinds and not (place and place.pixel_size):
        raise InputError(f"--polygons geojson needs a place on Earth, and {file} gives none")
    outputs = {kind: predictor.label_file(path, source) for kind, path in paths.items()}
    return outputs | {kind: Output(paths[kind], source) for kind in PICTURES if kind in paths}


def predict_files(
    predictor: Predictor,
    inputs: Sequence[str | Path],
    out: str | Path,
    *,
    explain: bool = False,
    polygons: str | None = None,
    probabilities: bool = False,
    every: int = 1,
    exact: bool = False,
) -> list[str]:
    """Write every readable file's results below ``out``; return the others' errors."""
    out = Path(out).expanduser()
    if explain and not predictor.explains:
        raise InputError("--explain needs one of this package's decode heads, and not ONNX")
    if every < 1 or polygons not in (None, "coco", "labelme", "geojson"):
        raise InputError("--every must be 1 or more, and --polygons coco, labelme or geojson")
    names, failures = find_inputs(inputs, out)
    for failure in failures:
        show(failure, sys.stderr)
    stems = output_stems(names)
    videos = list(filter(is_video, names))
    asked = {"explain": explain, "probabilities": probabilities, str(polygons): polygons}
    if videos and any(asked.values()):
        raise InputError(
            f"{videos[0]} is a video, and --explain, --polygons and --probabilities are for images"
        )
    kinds = ["masks", "overlays", *(kind for kind in SUFFIXES if asked.get(kind))]
    targets = {file: _outputs(predictor, file, stem, out, kinds) for file, stem in stems.items()}
    sources = {file.resolve() for file in targets}
    for output in (output for outputs in targets.values() for output in outputs.values()):
        if output.path.resolve() in sources:
            raise InputError(f"{output.path} is an input. Choose another --out.")
        output.require_free()
    coco = None
    if polygons == "coco":
        together = text_digest(sorted(Output(out, source_digest(file)).stamp for file in targets))
        output = predictor.label_file(out / "polygons.json", together).require_free()
        coco = CocoFile(output, predictor.classes)

    table = ResultsTable(out, predictor.classes, predictor.identity)
    remarks: dict[str, list[str]] = defaultdict(list)

    def record(file: Path, result: Result, frame: int | None, area: float | None = None) -> None:
        table.add(names[file].as_posix(), result.prediction, area, frame)
        if result.prepared.note:
            remarks[result.prepared.note].append(result.name)
        if result.prediction.unfamiliar not in ("", NOT_CHECKED):
            remarks[f"are unfamiliar ({result.prediction.unfamiliar})"].append(result.name)

    def write(result: Result) -> None:
        file = Path(result.name)
        raster = result.prepared.raster
        prediction = result.prediction
        labels = prediction.labels
        outputs = targets[file]
        classes = predictor.classes
        palette = predictor.palette
        place = place_of(file)
        write_labels(labels, palette, outputs["masks"])
        if place:
            write_geotiff(labels, palette, place, outputs["map"])
        if place and "geojson" in outputs:
            write_geojson(labels, classes, place, outputs["geojson"])
        if "labelme" in outputs:
            write_labelme(labels, classes, file, outputs["labelme"])
        if coco:
            coco.add(prediction, names[file].as_posix())
        if prediction.probabilities is not None:
            with outputs["probabilities"].writing() as path, path.open("wb") as stream:
                np.save(stream, prediction.probabilities)
                stream.write(outputs["probabilities"].stamp.encode())  # numpy reads no further
        has_area = place and not place.control_points
        record(file, result, None, abs(place.transform.determinant) if place and has_area else None)
        if explain:
            write_png(predictor.explain(raster, labels), outputs["explain"])
        write_jpeg(overlay(to_viewable_rgb(raster), labels, classes, palette), outputs["overlays"])

    def report(failure: str | None) -> None:
        progress.advance()
        if failure:
            show(failure, sys.stderr)
            failures.append(failure)

    images = [file for file in names if not is_video(file)]
    is_ordered = explain or coco or predictor.device.type != "cuda"
    writers = 1 if is_ordered else min(MAX_WRITERS, available_cores())
    progress = Progress("Predicting", len(names))
    was_fast = predictor.fast
    try:
        predictor.fast = was_fast and not exact
        predictor.keeps_probabilities = probabilities
        if len(images) >= MANY and not exact:
            choose_arithmetic(predictor, images[:: len(images) // TRIAL][:TRIAL])
        results = stream(predictor, ((str(file), file) for file in images))
        for outcome in write_behind(results, write, writers):
            report(outcome)
        for file in videos:
            from .video import predict_video  # FFmpeg is slow to import

            frames = out / "masks" / stems[file]
            video = targets[file]["video"]
            report(
                predict_video(predictor, file, video, frames, exact, every, partial(record, file))
            )
    finally:
        predictor.fast = was_fast
        predictor.keeps_probabilities = False
        progress.close()
        table.save()
    for remark, files in remarks.items():
        say_notes(note_about(files, f"image(s) {remark}"))
    if coco:
        coco.write()
    return failures


class Model(Predictor):
    """What ``load_model`` returns for a segmenter: a ``Predictor`` that also writes files."""

    write_results = predict_files
