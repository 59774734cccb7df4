"""``mmseg-moe distill``: a strong model labels photos, and a small one learns from them."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mmseg_moe.autoconfig.builder import make_recipe
from mmseg_moe.autoconfig.config_file import config_text, model_literal, path_literal
from mmseg_moe.autoconfig.model_specs import family_named
from mmseg_moe.autoconfig.test_config import stored_parts, values_for
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.analysis.duplicates import RELATED, copies
from mmseg_moe.datasets.analysis.sample_stats import SampleStats, read_sample_stats
from mmseg_moe.datasets.analysis.splits import divide
from mmseg_moe.datasets.formats.export_folder import split_named
from mmseg_moe.datasets.index import Description, read_data
from mmseg_moe.datasets.io.file_listing import FileListing, list_files
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import note_about, raise_problems
from mmseg_moe.datasets.samples import Sample
from mmseg_moe.engine.runner import SafeRunner
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.streaming import stream
from mmseg_moe.utils.config import literal
from mmseg_moe.utils.console import Progress, say_notes
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import Output

from .arguments import Flags
from .model_labels import ModelLabels
from .train import Wishes, run_planned, work_dir_for

MINUTES = 20.0
LABELLING_SHARE = 0.35
TRUE_SHARE = 0.2  # of the training images at least, by repeating them

MORE_DATA = """
# The teacher's labels: model-labelled, and inside this work directory.
model_labelled = dict(
    **{settings},
    data_root={root},
    metainfo=data["metainfo"],
    pipeline=train_pipeline,
)
labelled = dict(type="RepeatDataset", times={times}, dataset=train_dataloader["dataset"])
train_dataloader["dataset"] = dict(
    _delete_=True, type="ConcatDataset", datasets=[labelled, model_labelled]
)
taught_by = {teacher}  # so that `test` leaves out what it trained on
"""


def _unseen_photos(places: Sequence[str], data: Description, notes: list[str]) -> list[SampleStats]:
    """The photos to label: none that is, or resembles, a validation or test image."""
    files = list(data.found.unlabelled)
    own_test = [
        path
        for path in files
        if split_named(*Path(os.path.relpath(path, data.root)).parts[:-1]) in ("val", "test")
    ]
    for place in places:
        if not Path(place).exists():
            raise InputError(f"{place} does not exist")
        found = list_files(place) if Path(place).is_dir() else FileListing([place], [], [])
        raise_problems(found.problems)
        files, notes[:] = files + found.images, notes + found.notes()
    labels = {os.path.realpath(item.sample.label.path) for item in data.facts if item.sample.label}
    files = [path for path in dict.fromkeys(files) if os.path.realpath(path) not in labels]
    photos, problems = read_sample_stats([Sample(path, path, None) for path in files])
    notes += note_about(
        [problem.args[0] for problem in problems], "photo(s) cannot be read, and are left out"
    )
    held = (
        data.splits["val"] + data.splits["test"] + [f for f in photos if f.sample.image in own_test]
    )
    leaks = copies(photos, held, RELATED)
    notes += note_about(
        [photos[at].sample.image for at in sorted(leaks)],
        "photo(s) are, or resemble, validation or test images, and are left out",
    )
    known = leaks | copies(photos, data.splits["train"])
    return list({item.digest: item for at, item in enumerate(photos) if at not in known}.values())


def distill(
    model: str,
    root: str,
    photos: Sequence[str],
    wishes: Wishes,
    flags: Flags,
    work_dir: str | None,
    resume: bool = False,
    launcher: str = "none",
) -> SafeRunner:
    folder = work_dir_for(root, work_dir, "_student")

    def write(output: Output) -> None:
        start, minutes = time.monotonic(), MINUTES if wishes.minutes is None else wishes.minutes
        family, checkpoint = family_named(wishes.backbone or "r18-fast"), read_checkpoint(model)
        stored_parts(checkpoint)
        teacher, (found, facts) = load_model(model), read_data(root, wishes.reading)
        raise_problems(found.problems)
        kind = teacher.input.scaling.kind if teacher.input and teacher.input.scaling else None
        values = values_for(checkpoint, found, facts, wishes.reading)
        data = Description(Path(root), wishes.reading, found, facts, teacher.classes, values, kind)
        data.colours, data.splits = (
            teacher.palette,
            divide(facts, wishes.reading.seed, None, found.notes),
        )
        unseen, labels = (
            _unseen_photos(photos, data, found.notes),
            ModelLabels(folder / "model_labelled", teacher.palette),
        )
        progress, failures = Progress("Labelling photos", len(unseen)), list[str]()

        def report(failure: str | None) -> None:
            progress.advance()
            failures.extend(filter(None, [failure]))

        def keep(path: str, raster: Raster, answer: np.ndarray) -> None:
            labels.add(path, answer)

        # In an order that leaves a fair sample if time runs out. A few always get their turn.
        paths = [item.sample.image for item in sorted(unseen, key=lambda item: item.digest)]
        deadline, teacher.fast = start + 60 * minutes * LABELLING_SHARE, True
        timely = (path for at, path in enumerate(paths) if at < 32 or time.monotonic() < deadline)
        stream(teacher, ((p, partial(Path, p), partial(keep, p)) for p in timely), report)
        progress.close()
        found.notes += note_about(failures, "photo(s) could not be labelled")
        found.notes += note_about(
            paths[progress.done :], "photo(s) are left out for want of --minutes"
        )
        say_notes(
            [*found.notes, f"{len(labels.names)} photo(s) are model-labelled, in {labels.folder}"]
        )

        left = max(round(minutes - (time.monotonic() - start) / 60, 1), minutes / 2)
        recipe = make_recipe(data, family, left, extra_images=len(labels.names))
        text = config_text(data, recipe, output.path, output.stamp)
        if labels.names:
            times = max(
                1,
                round(
                    TRUE_SHARE / (1 - TRUE_SHARE) * len(labels.names) / len(data.splits["train"])
                ),
            )
            place = path_literal(labels.folder, output.path)
            text += MORE_DATA.format(
                settings=literal(labels.dataset(), 4),
                root=place,
                times=times,
                teacher=model_literal(model, output.path),
            )
        output.write(text)

    stated = wishes.stated(MODEL=model, DATA=root)
    return run_planned(write, stated, replace(flags, config=None), folder, resume, launcher)
