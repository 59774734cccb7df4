"""``train`` and ``init``.

A data folder takes one path: ``scan`` indexes it, ``setup_new_model`` and ``build_config`` make a
config, ``write_config`` puts it in the work directory, and from there it is like any other config.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.runner import Runner

from mmseg_moe.autoconfig.builder import build_config, concatenated
from mmseg_moe.autoconfig.config_file import write_config
from mmseg_moe.autoconfig.model_specs import ModelSpec, default_spec, spec_named, spec_of
from mmseg_moe.autoconfig.more_data import join_classes, more_dataset
from mmseg_moe.autoconfig.new_model import DEFAULT_MINUTES, setup_new_model
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.checkpoint.locate import best_checkpoints, run_checkpoints
from mmseg_moe.checkpoint.stored_config import safe_inference_config, stored_config
from mmseg_moe.datasets.analysis.folds import FoldNames
from mmseg_moe.datasets.bands import odd_images
from mmseg_moe.datasets.class_mapping import ClassMap, map_classes
from mmseg_moe.datasets.index import DataOptions, DatasetIndex, scan, scan_more
from mmseg_moe.datasets.problems import raise_problems
from mmseg_moe.engine.first_rank import on_first_rank
from mmseg_moe.engine.process_group import start_processes
from mmseg_moe.engine.resume import find_resume_state
from mmseg_moe.engine.run_state import state_of
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.engine.work_dir import claim_work_dir
from mmseg_moe.utils.console import say_notes, some
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.outputs import Output

from .arguments import RunArgs, configure, make_args, work_dir_for_data
from .command_scope import running_command


@dataclass(frozen=True)
class TrainResult:
    """A finished run.

    Attributes:
        model: The checkpoint with the best validation score, or else the last one. It is ``None``
            if the config saves none.
        scores: That checkpoint's validation metrics, such as ``mIoU``.
        scored_on: Which data they are from, in words.
        report: The HTML report, if the run wrote one.
    """

    work_dir: Path
    model: Path | None
    scores: dict[str, float]
    scored_on: str
    report: Path | None


def train(source: str | Path | None = None, *more_data: str | Path, **options: Any) -> TrainResult:
    """Train on a data folder or by a config, as ``mmseg-moe train`` does.

    Args:
        source: A folder or zip of labelled images, a config file, or a shipped config's name.
        *more_data: Further folders to train on, in any formats.
        **options: The command's options, such as ``work_dir='run'``, ``minutes=5``,
            ``classes=['background', 'crack']`` or ``cfg_options={'randomness.seed': 1}``.
    """
    args = make_args(source, more_data=[*map(str, more_data)], **options)
    if more_data:
        names = repr([*map(last_name, more_data)])
        args = replace(args, planned_with={**args.planned_with, "MORE_DATA": names})
    return run_training(args, config_for_data)


def init(data: str | Path, out: str | Path, **options: Any) -> dict:
    """Write the config that ``train`` would build for a data folder, and return its variables."""
    output = Output(out).require_free()
    if output.path.suffix != ".py":
        raise InputError(f"--out must end in .py, got {out}")
    args = make_args(data, **options)
    if not args.data:
        raise InputError(f"init needs a data folder, and {data} is a config")
    with running_command():
        config = config_for_data(args)
    write_config(config, output)
    return config


def config_for_data(args: RunArgs) -> dict:
    spec = _model_spec(args)
    index = scan_for_training(args, folds=())
    class_map = map_classes(index)
    index.notes += _note_classes_in_one_fold(index, class_map)
    say_notes(index.summary() + index.notes)
    more = [_scan_more(folder, args.data_options) for folder in args.more_data]
    more_maps = [join_classes(index, class_map, own) for own in more]
    pairs = list(zip(more, more_maps, strict=True))
    setup = setup_new_model(
        index,
        class_map,
        spec,
        args.minutes or DEFAULT_MINUTES,
        extra_images=sum(len(own.samples) for own in more),
        extra_pixels=sum(own_map.pixels(own.samples) for own, own_map in pairs),
    )
    config = build_config(index, class_map, setup)
    if more:
        loader = config["train_dataloader"]
        datasets = [more_dataset(config, *pair) for pair in pairs]
        loader["dataset"] = concatenated(loader["dataset"], *datasets)
    return config


def _note_classes_in_one_fold(index: DatasetIndex, class_map: ClassMap) -> list[str]:
    if not index.folds:
        return []
    pixels = class_map.areas_and_outlines(index.splits["train"])[0]
    folds = np.array([index.folds[stats.sample.image] for stats in index.splits["train"]])
    columns = zip(class_map.classes, pixels.T, strict=True)
    lone = [name for name, own in columns if len(set(folds[own > 0])) == 1]
    if not lone:
        return []
    return [
        f"Only one fold has {some(lone, 8)}. The model learns such a class, but scores 0 on it "
        "until it is labelled in another image"
    ]


def _scan_more(folder: str, options: DataOptions) -> DatasetIndex:
    """What is said of the classes and the files is about the first folder."""
    index = scan_more(folder, DataOptions(exif=options.exif, empty=options.empty))
    raise_problems(index.problems)
    say_notes(index.summary() + index.notes)
    return index


def scan_for_training(args: RunArgs, folds: FoldNames | None = None) -> DatasetIndex:
    assert args.data
    index = scan(args.data, args.data_options, folds=folds)
    raise_problems(index.problems + odd_images(index))
    return index


def _model_spec(args: RunArgs) -> ModelSpec:
    if args.backbone:
        return spec_named(args.backbone)
    if args.fine_tune:
        stored = stored_config(read_checkpoint(args.fine_tune))
        if "decode_head" in stored.get("model", {}):
            return spec_of(safe_inference_config(stored, args.fine_tune)["model"]) or default_spec()
    return default_spec()


def run_training(args: RunArgs, build: Callable[[RunArgs], dict]) -> TrainResult:
    """Claim the work directory, settle on a config, and train it.

    Args:
        build: Builds the config for ``args.data``. A resumed run keeps the one that it has.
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
        if earlier:
            _require_same_plan(args, earlier.args)
            args = replace(args, data_root=args.data or args.data_root)
            args = args.continuing(earlier.args, work_dir)
        elif args.data:
            args = replace(args, config=on_first_rank(lambda: _write_config(build(args), work_dir)))
        runner = build_runner(configure(args), args.stored(work_dir), earlier)
        runner.train()
        return on_first_rank(lambda: result_of(runner))


def _write_config(config: dict, work_dir: Path) -> str:
    output = Output.beside(work_dir / "config.py", "config")
    write_config(config, output, replaceable=True)
    return str(output.path)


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
    report = state_of(runner).report
    if not (best_checkpoints(work_dir) or run_checkpoints(work_dir)):
        return TrainResult(work_dir, None, {}, "", report)
    chosen = read_checkpoint(work_dir)
    scores = chosen.meta.get("scores", {})
    return TrainResult(work_dir, chosen.path, scores, chosen.meta.get("scored_on", ""), report)
