"""``train`` and ``init``.

A data folder takes one path: it is indexed, ``setup_new_model`` and ``build_config`` make a
config, ``write_config`` puts it in the work directory, and from there it is like any other config.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from mmengine.runner import Runner

from mmseg_moe.autoconfig.builder import build_config, concatenated, write_config
from mmseg_moe.autoconfig.model_specs import ModelSpec, default_spec, spec_named, spec_of
from mmseg_moe.autoconfig.more_data import folder_dataset, join_classes
from mmseg_moe.autoconfig.new_model import DEFAULT_MINUTES, setup_new_model
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.checkpoint.locate import (
    chosen_checkpoint,
    locate_checkpoint,
)
from mmseg_moe.checkpoint.stored_config import (
    inference_config,
    own_modules,
    safe_inference_config,
    stored_config,
)
from mmseg_moe.datasets.analysis.groups import FOLDS, in_fewer_than_two
from mmseg_moe.datasets.bands import odd_images
from mmseg_moe.datasets.class_mapping import ClassMap, map_classes
from mmseg_moe.datasets.folder_scan import FolderScan
from mmseg_moe.datasets.index import DatasetIndex, FoldNames, Sides, index_folder
from mmseg_moe.datasets.problems import raise_problems
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.splitting import add_folders, split_for_training
from mmseg_moe.engine.process_group import on_first_rank, start_processes
from mmseg_moe.engine.resume import find_resume_state
from mmseg_moe.engine.run_state import claim_work_dir, state_of
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.evaluation.score import Score
from mmseg_moe.utils import InputError, Output, say_notes, some

from .arguments import (
    Names,
    PathLike,
    RunArgs,
    Values,
    configure,
    make_args,
    running_command,
    work_dir_for_data,
)

# From a command's arguments to a config for its data, and the index that it was planned on.
Planner = Callable[[RunArgs], tuple[dict, DatasetIndex]]


@dataclass(frozen=True)
class TrainResult:
    """A finished run.

    Attributes:
        model: The checkpoint with the best validation score, or else the last one. It is ``None``
            if the config saves none.
        score: That checkpoint's, with its interval and its caveats.
        report: The HTML report, if the run wrote one.
        config: The file that loading needs too, if the model has types of the user's own.
    """

    work_dir: Path
    model: Path | None
    score: Score
    report: Path | None
    config: str | None = None

    @property
    def scores(self) -> dict[str, float]:
        """The score's figures, such as ``mIoU``, which is NaN where no honest one exists."""
        return self.score.figures

    @property
    def scored_on(self) -> str:
        return self.score.scored_on


def train(
    source: PathLike | None = None,
    *more_data: PathLike,
    minutes: float | None = None,
    backbone: PathLike | None = None,
    fps: float | None = None,
    scale: str | None = None,
    fine_tune: PathLike | None = None,
    stage_two_from: PathLike | None = None,
    work_dir: PathLike | None = None,
    max_iters: int | None = None,
    resume: bool = False,
    amp: bool = False,
    launcher: str = "none",
    data_root: PathLike | None = None,
    cfg_options: dict | None = None,
    classes: Names | None = None,
    mask_values: Values | None = None,
    void: Values | None = None,
    mask_suffix: str | None = None,
    masks: PathLike | Sequence[PathLike] | None = None,
    images: PathLike | None = None,
    exif: str | None = None,
    empty: str | None = None,
    group_by: str | None = None,
    seed: int | None = None,
) -> TrainResult:
    """Train on a data folder or by a config. The keywords are the flags of ``mmseg-moe train``.

    Args:
        source: A folder or zip of labelled images, a config file, or a shipped config's name.
        *more_data: Further folders to train on, in any formats.
    """
    args = make_args(**locals())
    if more_data:
        args.planned_with["MORE_DATA"] = repr([*map(last_name, more_data)])
    return run_training(args, plan_for_data)


def init(
    data: PathLike,
    out: PathLike,
    *more_data: PathLike,
    minutes: float | None = None,
    backbone: PathLike | None = None,
    fps: float | None = None,
    scale: str | None = None,
    classes: Names | None = None,
    mask_values: Values | None = None,
    void: Values | None = None,
    mask_suffix: str | None = None,
    masks: PathLike | Sequence[PathLike] | None = None,
    images: PathLike | None = None,
    exif: str | None = None,
    empty: str | None = None,
    group_by: str | None = None,
    seed: int | None = None,
) -> dict:
    """Write the config that ``train`` would build for data folders, and return its variables."""
    options = dict(locals())
    output = Output(options.pop("out")).require_free()
    if output.path.suffix != ".py":
        raise InputError(f"--out must end in .py, got {out}")
    args = make_args(options.pop("data"), **options)
    if not args.data:
        raise InputError(f"init needs a data folder, and {data} is a config")
    with running_command():
        config, index = plan_for_data(args)
    say_notes(index.summary())
    write_config(config, output)
    return config


def index_data(
    scan: FolderScan, seen: Provenance, folds: FoldNames | None = None, sides: Sides | None = None
) -> DatasetIndex:
    """Index the first folder, as ``split_for_training`` does, and raise its problems."""
    index = split_for_training(index_folder(scan), seen, folds, sides)
    raise_problems(index.problems + odd_images(index))
    return index


def _seen_by_parent(args: RunArgs) -> Provenance:
    parent = args.fine_tune or args.stage_two_from or args.cfg_options.get("load_from")
    return Provenance.from_meta(read_checkpoint(parent).meta) if parent else Provenance()


def plan_for_data(args: RunArgs) -> tuple[dict, DatasetIndex]:
    spec = replace(_model_spec(args), scale=args.scale)
    seen = _seen_by_parent(args)
    first_scan, *scans = args.scan_folders()
    first = index_data(first_scan, seen, folds=())
    index = add_folders(first, scans)
    raise_problems(index.problems)
    class_map = map_classes(first.scan)
    more_maps = [join_classes(first.scan, class_map, scan) for scan in scans]
    extra_pixels = np.zeros(len(class_map.classes))
    for number, more_map in enumerate(more_maps, 1):
        pixels = more_map.pixels(index.from_folder(number, index.splits["train"]))
        extra_pixels[: len(pixels)] += pixels
    setup = setup_new_model(
        first,
        class_map,
        spec,
        args.minutes or DEFAULT_MINUTES,
        extra_images=max(0, len(index.splits["train"]) - len(first.splits["train"])),
        extra_pixels=extra_pixels,
        fps=args.fps,
        can_score=not all(matches.same for matches in seen.match(first.scored)),
    )
    runs = (setup.budget.cross_validation or {}).get("runs", FOLDS)
    index.notes += _note_unmeasurable_classes(first, class_map, runs)
    config = build_config(first, class_map, setup)
    if scans:
        shared = {"metainfo": config["data"]["metainfo"], "pipeline": config["train_pipeline"]}
        datasets = [
            {**folder_dataset(scan, more_map), "split": "more", **shared}
            for scan, more_map in zip(scans, more_maps, strict=True)
        ]
        loader = config["train_dataloader"]
        loader["dataset"] = concatenated(loader["dataset"], *datasets)
    return config, index


def _note_unmeasurable_classes(index: DatasetIndex, class_map: ClassMap, runs: int) -> list[str]:
    if not index.folds:
        return []
    pixels = class_map.areas_and_outlines(index.scored)[0]
    parts = [index.folds[stats.sample.image] % runs for stats in index.scored]
    labels = [np.flatnonzero(row).tolist() for row in pixels]
    lone = in_fewer_than_two(zip(parts, labels, strict=True), len(class_map.classes))
    names = [class_map.classes[label] for label in lone if pixels[:, label].any()]
    if not names:
        return []
    return [f"To be measured, these classes need labels in more images: {some(names, 30)}"]


def _model_spec(args: RunArgs) -> ModelSpec:
    if args.backbone:
        return spec_named(args.backbone)
    if args.fine_tune:
        stored = stored_config(read_checkpoint(args.fine_tune))
        if "decode_head" in stored.get("model", {}):
            return spec_of(safe_inference_config(stored, args.fine_tune)["model"])
    return default_spec()


def run_training(args: RunArgs, plan: Planner) -> TrainResult:
    """Claim the work directory, settle on a config, and train it.

    Args:
        plan: Builds the config for ``args.data``. A resumed run keeps the one that it has.
    """
    dist_cfg = None
    if args.data:
        work_dir = work_dir_for_data(args.data, args.work_dir)
        for folder in args.more_data:
            work_dir_for_data(folder, str(work_dir))
        args = replace(args, planned_with={**args.planning_options(), **args.planned_with})
    elif args.config:
        cfg = configure(args)
        work_dir = Path(cfg.work_dir)
        dist_cfg = (cfg.get("env_cfg") or {}).get("dist_cfg")
        args = replace(args, resume=cfg.resume)
    elif args.resume and args.work_dir:
        work_dir = Path(args.work_dir)
    else:
        raise InputError("Name a data folder or a config, or pass --resume and --work-dir")
    args = replace(args, work_dir=str(work_dir))

    start_processes(args.launcher, dist_cfg)
    with running_command(), claim_work_dir(work_dir, args.resume):
        earlier = find_resume_state(work_dir) if args.resume else None
        index = None

        def write_plan() -> str:
            nonlocal index  # the other processes index the data by the config
            config, index = plan(args)
            output = Output.beside(work_dir / "config.py", "config")
            write_config(config, output, replaceable=True)
            return str(output.path)

        if earlier:
            _require_same_plan(args, earlier.args)
            args = replace(args, data_root=args.data or args.data_root)
            args = args.continuing(earlier.args, work_dir)
        elif args.data:
            args = replace(args, config=on_first_rank(write_plan))
        runner = build_runner(configure(args), args.stored(work_dir), earlier, index)
        runner.train()
        return on_first_rank(lambda: result_of(runner))


def _require_same_plan(args: RunArgs, stored: dict) -> None:
    # Format 2 did not record the photos, and no format records a seed that was not given.
    before = {"PHOTOS": args.planned_with.get("PHOTOS"), "--seed": "0"}
    before.update(stored.get("wishes", {}))
    for option, value in args.planned_with.items():
        if value != before.get(option):
            raise InputError(
                f"{option} cannot change on --resume: the run's config was built without it. "
                "--max-iters changes its length, and another --work-dir starts afresh."
            )


def last_name(path: str | Path) -> str:
    """What identifies an input on ``--resume``, since a project may move."""
    return os.path.basename(os.path.abspath(path))


def result_of(runner: Runner) -> TrainResult:
    work_dir = Path(runner.cfg.work_dir)
    state = state_of(runner)
    if not chosen_checkpoint(work_dir):
        return TrainResult(work_dir, None, state.score or Score.absent(), state.report)
    score = state.score or Score.from_meta(read_checkpoint(work_dir).meta)
    config = runner.cfg.filename if own_modules(inference_config(runner.cfg.to_dict())) else None
    return TrainResult(work_dir, locate_checkpoint(work_dir), score, state.report, config)
