"""Each command, from its arguments to its last words."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from mmseg_moe import load_model
from mmseg_moe.apis import check as checking
from mmseg_moe.apis import sweep as sweeping
from mmseg_moe.apis.arguments import LENGTH, Flags, configure
from mmseg_moe.apis.demo import run_demo
from mmseg_moe.apis.distill import distill as distill_model
from mmseg_moe.apis.extend import extend as extend_model
from mmseg_moe.apis.extend_mediated import SHARE_OF_STEPS, extend_mediated
from mmseg_moe.apis.superclasses import confusion_matrix
from mmseg_moe.apis.test import run_test
from mmseg_moe.apis.train import Wishes, train_config, train_data, work_dir_for, write_config
from mmseg_moe.autoconfig.test_config import scoring_config
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.checkpoint.zoo import zoo_table
from mmseg_moe.datasets.class_folders import class_names
from mmseg_moe.datasets.class_mapping import parse_value
from mmseg_moe.datasets.formats import is_data
from mmseg_moe.datasets.index import Reading
from mmseg_moe.datasets.problems import grouped
from mmseg_moe.deploy.publish import publish as publish_model
from mmseg_moe.engine.hooks.console import score_line
from mmseg_moe.engine.resume import find_resume_state
from mmseg_moe.engine.runner import SafeRunner
from mmseg_moe.models.classifiers.hierarchy import cluster_confusions, split_by_ancestor
from mmseg_moe.utils.config import find_config, literal, read_config, shipped_configs
from mmseg_moe.utils.console import command, say, say_notes, say_table, show
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import Output
from mmseg_moe.utils.paths import CONFIGS, base_reference


def _dist_cfg(args: Namespace) -> dict | None:
    if args.source is None or is_data(args.source):
        return None
    return (configure(_flags(args)).get("env_cfg") or {}).get("dist_cfg")


def _wishes(args: Namespace) -> Wishes:
    values = args.mask_values and [[*map(parse_value, v.split("+"))] for v in args.mask_values]
    void, suffix = tuple(map(parse_value, args.void)), args.mask_suffix.removesuffix(".png")
    reading = Reading(args.classes, values, void, suffix, args.images, args.exif, args.seed)
    return Wishes(reading, getattr(args, "minutes", None), getattr(args, "backbone", None))


def _flags(args: Namespace) -> Flags:
    given = {key: getattr(args, key) for key in vars(Flags()) if key in args}
    return Flags(**{**given, "config": args.source, "options": args.cfg_options or {}})


def _takes_data(args: Namespace) -> bool:
    """Options that would do nothing are refused."""
    if args.source and is_data(args.source):
        if args.data_root:
            raise InputError(f"--data-root is for a config, and {args.source} is a data folder")
        return True
    if args.source:
        find_config(args.source)
    if stated := _wishes(args).stated():
        option = next(iter(stated))
        raise InputError(
            f"{option} is for a data folder. With a config, see --max-iters and --cfg-options."
        )
    return False


def _finish(runner: SafeRunner) -> None:
    if not isinstance(runner, SafeRunner) or runner.rank:
        return
    folder = runner.cfg.work_dir
    if not runner.cfg.default_hooks.checkpoint:
        return say("The config turns checkpoints off, so no model was saved")
    chosen = read_checkpoint(folder)
    rows = [("Model", str(chosen.path))]
    if scores := chosen.meta.get("scores"):
        rows.insert(0, ("Scores", f"{score_line(scores)}  on {chosen.meta['scored_on']}"))
    rows += [("CheckResult", str(runner.report))] if runner.report else []
    say("")
    say_table([*rows, ("Next", command("predict", folder, "PHOTOS", "--out", "out"))])


def train(args: Namespace) -> None:
    where = args.work_dir, args.resume, args.launcher
    if _takes_data(args):
        _finish(train_data(args.source, _wishes(args), _flags(args), *where))
    else:
        _finish(train_config(_flags(args), *where))


def init(args: Namespace) -> None:
    data, recipe = write_config(args.source, _wishes(args), args.out)
    say_notes(data.found.notes)
    mapping = [
        f"{value} -> {name or '(void)'}" for value, name in data.mask_values if str(value) != name
    ]
    split = ", ".join(f"{len(facts)} {name}" for name, facts in data.splits.items() if facts)
    say_table(
        [("Data", f"{data.found.format}: {split}"), ("Classes", ", ".join(mapping or data.classes))]
    )
    say_table([*recipe.reasons.items(), ("Wrote", args.out), ("Next", command("train", args.out))])


def check(args: Namespace) -> int:
    if _takes_data(args):
        reports = checking.check_folder(args.source, _wishes(args).reading)
    else:
        reports = checking.check_config(configure(_flags(args)))
    found = [report for split in reports.values() for report in split]
    problems = list({p.args: p for report in found for p in report.problems}.values())
    say(checking.summary(reports))
    say_notes([note for report in found for note in report.notes])
    say(
        *(map(str, problems) if args.all else grouped(problems)),
        f"{len(problems)} problem(s) found.",
    )
    return int(bool(problems))


def test(args: Namespace) -> None:
    if _takes_data(args):
        cfg = scoring_config(args.source, args.model, _wishes(args).reading)
        cfg.merge_from_dict(args.cfg_options or {})
        cfg.work_dir = str(work_dir_for(args.source, args.work_dir, "_test"))
    else:
        cfg = configure(_flags(args), args.work_dir)
    cfg.launcher = args.launcher
    if args.show:
        hook = {"draw": True, "interval": 1, "show": True, "wait_time": args.wait_time}
        cfg.default_hooks.visualization = {"type": "SegVisualizationHook", **hook}
    options = {
        key: getattr(args, key) for key in ("tta", "out", "show_dir", "experts", "voc_server")
    }
    run_test(cfg, args.model, **options)


def extend(args: Namespace) -> None:
    flags = _flags(args)
    if _takes_data(args):
        _finish(
            extend_model(
                args.model,
                args.source,
                _wishes(args),
                flags,
                args.work_dir,
                args.resume,
                args.launcher,
            )
        )
        return
    cfg = configure(flags, args.work_dir)
    if earlier := find_resume_state(Path(cfg.work_dir)) if args.resume else None:
        flags = flags.over(earlier.flags, Path(cfg.work_dir))
    elif flags.max_iters is None and LENGTH not in flags.options:
        flags = replace(flags, max_iters=max(1, round(SHARE_OF_STEPS * cfg.train_cfg.max_iters)))
    cfg = configure(flags, cfg.work_dir)
    cfg.update(resume=args.resume or cfg.get("resume", False), launcher=args.launcher)
    _finish(extend_mediated(args.model, cfg, flags))


def distill(args: Namespace) -> None:
    if not _takes_data(args):
        raise InputError(f"distill needs a data folder, and {args.source} is a config")
    where = args.work_dir, args.resume, args.launcher
    _finish(
        distill_model(args.model, args.source, args.photos, _wishes(args), _flags(args), *where)
    )


def demo(args: Namespace) -> None:
    runner, picture = run_demo(args.work_dir, args.max_iters)
    _finish(runner)
    say_table([("Experts", str(picture))])


def predict(args: Namespace) -> int:
    model = load_model(args.model, config=args.config, device=args.device)
    options = {key: getattr(args, key) for key in ("explain", "polygons", "exact")}
    failures = model.write_results(args.inputs, args.out, **options)
    say(f"Results are in {args.out}")
    if failures:
        show(f"mmseg-moe: {len(failures)} input(s), named above, failed", sys.stderr)
    return int(bool(failures))


def export(args: Namespace) -> None:
    from mmseg_moe.deploy.export_onnx import export_onnx  # needs the [export] extra

    outcome = export_onnx(
        load_model(args.model, config=args.config, device="cpu"), args.out, args.size
    )
    say(f"Wrote {args.out}. {outcome}")


def publish(args: Namespace) -> None:
    options = {key: getattr(args, key) for key in ("half", "without_backbone", "terms", "credit")}
    path = publish_model(
        load_model(args.model, config=args.config, device="cpu"), args.out, **options
    )
    say(f"Wrote {path}, with its card beside it")


def configs(args: Namespace) -> None:
    if args.name is None:
        if args.out:
            raise InputError("Name the config to start from")
        say(f"In {CONFIGS}:", *(f"  {name}" for name in shipped_configs()))
        return
    path = find_config(args.name).resolve()
    if not args.inherit:
        text = read_config(path).pretty_text
    elif path.is_relative_to(CONFIGS):
        text = f'_base_ = "{base_reference(path.relative_to(CONFIGS))}"\n'
    else:
        text = f"_base_ = {literal(path)}\n"
    if args.out is None:
        say(text.rstrip())
    else:
        Output(args.out).write(text)


def sweep(args: Namespace) -> None:
    cfg = configure(_flags(args), args.out)
    result = sweeping.sweep(cfg, args.model, args.out, args.thresholds or sweeping.THRESHOLDS)
    say(sweeping.table(result["val"]))
    if "chosen_T" in result:
        say(f"Chosen on the images held out from training: T = {result['chosen_T']:g}")


def superclasses(args: Namespace) -> None:
    output, cfg = Output(args.out).require_free(), configure(_flags(args))
    if bool(args.model) == bool(args.wordnet):
        raise InputError("Give either a checkpoint to cluster or --wordnet")
    if args.wordnet:
        data = cfg.train_dataloader.dataset
        groups = split_by_ancestor(
            args.wordnet, class_names(Path(data.data_root, data.split)), args.ancestor
        )
    else:
        groups = cluster_confusions(*confusion_matrix(cfg, args.model), args.count)
    output.write(json.dumps(groups, indent=1))
    say(
        f"Wrote {args.out}: "
        + ", ".join(f"{name} ({len(group)})" for name, group in groups.items())
    )


def zoo(args: Namespace) -> None:
    say(zoo_table())
