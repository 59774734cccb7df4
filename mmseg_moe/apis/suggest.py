"""``suggest``: unlike photos to label next, with outlines to correct."""

import itertools
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from mmseg_moe.datasets.analysis.groups import find_groups
from mmseg_moe.datasets.analysis.sample_stats import SampleStats, read_sample_stats
from mmseg_moe.datasets.io.file_listing import list_files
from mmseg_moe.datasets.problems import DataProblem, note_about
from mmseg_moe.datasets.provenance import SHORT_DIGEST, Provenance
from mmseg_moe.datasets.samples import Sample
from mmseg_moe.inference.file_names import find_inputs, is_video, output_stems
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.polygons import write_labelme
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.utils import InputError, Output, file_digest, say_notes, show, track

from .arguments import PathLike, running_command


def suggest(
    model: PathLike, photos: PathLike | Sequence[PathLike], count: int, out: PathLike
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
        folder = Path(out).expanduser()
        names, _ = find_inputs([photos] if isinstance(photos, str | Path) else photos, folder)
        given = _read(list_files(folder).images if folder.is_dir() else [])
        pool = _read([file for file in names if not is_video(file)])
        order = _draw_from_unlike_groups(pool, given, predictor.provenance)
        if not order:
            raise InputError("There is no photo that the model has not trained on, or been given")
        stems = output_stems(names)
        files = [Path(stats.sample.image) for stats in order]
        flat_names = {file: "_".join(stems[file].parts) for file in files}
        return _write(predictor, flat_names, count, folder)


def _draw_from_unlike_groups(
    pool: list[SampleStats], given: list[SampleStats], provenance: Provenance
) -> list[SampleStats]:
    """The new photos in a random order, in which each group has one turn before any has two."""
    known = provenance.held_out | {stats.digest[:SHORT_DIGEST] for stats in given}
    pool = list({stats.digest: stats for stats in [*pool, *given]}.values())
    is_known = [provenance.with_pixels_of(s) or s.digest[:SHORT_DIGEST] in known for s in pool]
    is_familiar = [bool(matches.alike) for matches in provenance.match(pool)]
    turns = {}
    for group in find_groups(pool, {}):
        new = sorted((n for n in group if not is_known[n]), key=lambda n: pool[n].digest)
        turns.update({number: len(group) - len(new) + turn for turn, number in enumerate(new)})
    order = sorted(turns, key=lambda n: (turns[n] + is_familiar[n], pool[n].digest))
    return [pool[number] for number in order]


def _read(files: Sequence[str | Path]) -> list[SampleStats]:
    stats, problems = read_sample_stats([Sample(str(file), str(file), None) for file in files])
    say_notes(note_about([problem.path for problem in problems], "photo(s) cannot be read"))
    return stats


def _write(predictor: Predictor, names: dict[Path, str], count: int, folder: Path) -> list[Path]:
    """A name that is taken gets a number, so that no round touches an earlier one's files."""
    taken = {path.stem.casefold() for path in folder.glob("*")}
    copies = []
    for file, name in track(names.items(), "Predicting", min(count, len(names))):
        try:
            labels = predictor(file)
        except DataProblem as problem:
            show(str(problem), sys.stderr)
            continue
        stems = (f"{name}~{number}" if number else name for number in itertools.count())
        stem = next(stem for stem in stems if stem.casefold() not in taken)
        taken.add(stem.casefold())
        copy = Output(folder / f"{stem}{file.suffix}")
        with copy.writing() as partial_copy:
            shutil.copyfile(file, partial_copy)
        shapes = predictor.label_file(folder / f"{stem}.json", file_digest(file))
        write_labelme(labels, predictor.classes, copy.path, shapes, to_correct=True)
        copies.append(copy.path)
        if len(copies) == count:
            break
    if not copies:
        raise InputError("The model can predict none of the new photos")
    return copies
