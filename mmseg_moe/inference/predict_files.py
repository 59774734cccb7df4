"""``mmseg-moe predict``: results for files and folders."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from mmseg_moe.datasets.io.masks import IGNORE_INDEX, PREDICTED
from mmseg_moe.datasets.io.raster import upright
from mmseg_moe.datasets.io.tiff import NO_DATA, ORIENTATION, geotiff_tags
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.utils.cache import text_digest
from mmseg_moe.utils.console import Progress, show
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import file_digest
from mmseg_moe.utils.machine import available_cores
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.label_maps import (
    Palette,
    colour_table,
    overlay,
    to_viewable_rgb,
    write_jpeg,
    write_labels,
    write_png,
)

from .file_names import find_inputs, is_video, output_stems
from .polygons import CocoFile, write_labelme
from .predictor import Predictor
from .results_table import ResultsTable
from .streaming import MANY, TRIAL, Result, choose_arithmetic, stream, write_behind

PIXEL_SCALE = 33550
TRANSFORMATION = 34264


def write_geotiff(labels: np.ndarray, palette: Palette, image: Path, output: Output) -> None:
    """A mask in the image's own place on the map, which refers to its pixels as stored."""
    tags, turn = geotiff_tags(image) or ([], 1)
    labels = upright(labels, {6: 8, 8: 6}.get(turn, turn))
    tags = [*tags, (ORIENTATION, "H", 1, turn, True)]
    colours = {}
    if len(palette) <= IGNORE_INDEX:
        tags.append((NO_DATA, "s", 0, str(IGNORE_INDEX), True))
        table = 257 * colour_table(palette).T.astype(np.uint16)
        colours = {"photometric": "palette", "colormap": table}
    mark = f"{PREDICTED.decode()} {output.stamp}"
    with output.writing() as path:
        options: dict = {"compression": "zlib", "metadata": None, **colours}
        tifffile.imwrite(path, labels, software=mark, extratags=tags, **options)


def pixel_area(image: Path) -> float | None:
    """In the square of the map's own unit. Tie points alone do not give one."""
    tags = {code: value for code, _, _, value, _ in (geotiff_tags(image) or ([], 1))[0]}
    if len(tags.get(PIXEL_SCALE, ())) >= 2:
        return abs(tags[PIXEL_SCALE][0] * tags[PIXEL_SCALE][1])
    if len(tags.get(TRANSFORMATION, ())) == 16:
        return abs(float(np.linalg.det(np.reshape(tags[TRANSFORMATION], (4, 4))[:2, :2])))
    return None


MAX_WRITERS = 8
PICTURES = ("overlays", "explain")
SUFFIXES = {"masks": ".png", "overlays": ".jpg", "explain": ".png", "labelme": ".json"}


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
    with suppress(DataProblem, OSError):
        if geotiff_tags(file):
            paths["map"] = out / "masks" / f"{stem}.tif"
    outputs = {kind: predictor.label_file(path, source) for kind, path in paths.items()}
    return outputs | {kind: Output(paths[kind], source) for kind in PICTURES if kind in paths}


def predict_files(
    predictor: Predictor,
    inputs: Sequence[str | Path],
    out: str | Path,
    *,
    explain: bool = False,
    polygons: str | None = None,
    exact: bool = False,
) -> list[str]:
    """Write every readable file's results below ``out``; return the others' errors."""
    out = Path(out).expanduser()
    if explain and not predictor.explains:
        raise InputError("--explain needs one of this package's decode heads, and not ONNX")
    names, failures = find_inputs(inputs, out)
    for failure in failures:
        show(failure, sys.stderr)
    stems = output_stems(names)
    videos = list(filter(is_video, names))
    if videos and (explain or polygons):
        raise InputError(f"{videos[0]} is a video, and --explain and --polygons are for images")
    kinds = ["masks", "overlays"]
    if explain:
        kinds.append("explain")
    if polygons == "labelme":
        kinds.append("labelme")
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

    table = ResultsTable(out, predictor.classes)

    def write(result: Result) -> None:
        file = Path(result.name)
        raster = result.raster
        prediction = result.prediction
        labels = prediction.labels
        outputs = targets[file]
        classes = predictor.classes
        palette = predictor.palette
        write_labels(labels, palette, outputs["masks"])
        if "map" in outputs:
            write_geotiff(labels, palette, file, outputs["map"])
        if "labelme" in outputs:
            write_labelme(labels, classes, file, outputs["labelme"])
        if coco:
            coco.add(prediction, names[file].as_posix())
        area = pixel_area(file) if "map" in outputs else None
        table.add(names[file].as_posix(), prediction, area)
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
        if len(images) >= MANY and not exact:
            choose_arithmetic(predictor, images[:: len(images) // TRIAL][:TRIAL])
        results = stream(predictor, ((str(file), file) for file in images))
        for outcome in write_behind(results, write, writers):
            report(outcome)
        for file in videos:
            from .video import predict_video  # FFmpeg is slow to import

            add_row = partial(table.add, names[file].as_posix())
            frames = out / "masks" / stems[file]
            report(predict_video(predictor, file, targets[file]["video"], frames, exact, add_row))
    finally:
        predictor.fast = was_fast
        progress.close()
        table.save()
    if coco:
        coco.write()
    return failures


class Model(Predictor):
    """What ``load_model`` returns for a segmenter: a ``Predictor`` that also writes files."""

    write_results = predict_files
