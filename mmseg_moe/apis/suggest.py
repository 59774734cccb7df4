"""``suggest``: the photos that are most worth labelling next, with outlines to correct."""

import itertools
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mmseg_moe.datasets.analysis.sample_stats import SampleStats, read_sample_stats
from mmseg_moe.datasets.io.file_listing import list_files
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import note_about
from mmseg_moe.datasets.samples import Sample
from mmseg_moe.inference.file_names import find_inputs, is_video, output_stems
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.photo_choice import choose_photos, describe_photo
from mmseg_moe.inference.polygons import write_labelme
from mmseg_moe.inference.prediction import Prediction
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.inference.streaming import stream
from mmseg_moe.utils.console import Progress, say_notes, show
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import file_digest
from mmseg_moe.utils.outputs import Output

from .command_scope import running_command


def suggest(
    model: str | Path, photos: Sequence[str | Path], count: int, out: str | Path
) -> list[Path]:
    """Copy ``count`` photos to ``out``, each with a model-labelled LabelMe file, and list them.

    It passes over photos that the model has trained or been scored on, and those in ``out``.
    """
    if count < 1:
        raise InputError(f"--count must be 1 or more, got {count}")
    with running_command():
        predictor = load_model(model)
        if not isinstance(predictor, Predictor):
            raise InputError(f"suggest needs a segmentation model, and {model} is a classifier")
        folder = Path(out)
        names, _ = find_inputs([photos] if isinstance(photos, str | Path) else photos, folder)
        candidates = _new_photos(predictor, [file for file in names if not is_video(file)], folder)
        doubts, descriptors, candidates = _describe(predictor, candidates)
        if not candidates:
            raise InputError("There is no photo that the model has not trained on, or been given")
        chosen = [candidates[number] for number in choose_photos(doubts, descriptors, count)]
        stems = output_stems(names)
        files = [Path(stats.sample.image) for stats in chosen]
        return _write_all(predictor, {file: "_".join(stems[file].parts) for file in files}, folder)


def _new_photos(predictor: Predictor, files: list[Path], out: Path) -> list[SampleStats]:
    given = list_files(out).images if out.is_dir() else []
    seen = {stats.digest[:8] for stats in _read(given)}
    for key in ("data_fingerprint", "inherited_fingerprint", "held_out_fingerprint"):
        seen.update(mark[:8] for mark in predictor.meta.get(key, ()))
    distinct = {stats.digest: stats for stats in _read(files)}
    return [stats for stats in distinct.values() if stats.digest[:8] not in seen]


def _read(files: Sequence[str | Path]) -> list[SampleStats]:
    stats, problems = read_sample_stats([Sample(str(file), str(file), None) for file in files])
    say_notes(note_about([problem.path for problem in problems], "photo(s) cannot be read"))
    return stats


def _describe(
    predictor: Predictor, photos: list[SampleStats]
) -> tuple[np.ndarray, np.ndarray, list[SampleStats]]:
    """For each photo that can be predicted: its doubt, and a vector of its look and its classes."""
    doubts = []
    descriptors = []
    described = []
    progress = Progress("Predicting", len(photos))

    def keep(stats: SampleStats, raster: Raster, prediction: Prediction) -> None:
        classes = len(predictor.classes)
        descriptors.append(describe_photo(prediction.labels, stats.thumbnail, classes))
        doubts.append(1 - prediction.mean_confidence())
        described.append(stats)

    def report(failure: str | None) -> None:
        progress.advance()
        if failure:
            show(failure, sys.stderr)

    jobs = ((s.sample.image, partial(Path, s.sample.image), partial(keep, s)) for s in photos)
    stream(predictor, jobs, report)
    progress.close()
    return np.array(doubts), np.array(descriptors), described


def _write_all(predictor: Predictor, names: dict[Path, str], folder: Path) -> list[Path]:
    """A name that is taken gets a number, so that no round touches an earlier one's files."""
    taken = {path.stem.casefold() for path in folder.glob("*")}
    copies = []
    for file, name in names.items():
        stems = (f"{name}~{number}" if number else name for number in itertools.count())
        stem = next(stem for stem in stems if stem.casefold() not in taken)
        taken.add(stem.casefold())
        copy = Output(folder / f"{stem}{file.suffix}")
        with copy.writing() as partial_copy:
            shutil.copyfile(file, partial_copy)
        shapes = Output(folder / f"{stem}.json", file_digest(file))
        write_labelme(predictor(file), predictor.classes, copy.path, shapes, simplify=True)
        copies.append(copy.path)
    return copies
