"""Each command, from its arguments to its last words."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from mmengine import Config

import mmseg_moe
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.check import class_table
from mmseg_moe.apis.demo import run_demo
from mmseg_moe.apis.prepare import BENCHMARKS
from mmseg_moe.apis.train import TrainResult
from mmseg_moe.datasets.class_folders import class_names
from mmseg_moe.datasets.mask_values import format_value
from mmseg_moe.datasets.problems import grouped
from mmseg_moe.deploy.publish import publish as publish_model
from mmseg_moe.evaluation import comparison
from mmseg_moe.evaluation.comparison_files import as_text
from mmseg_moe.evaluation.score import describe_figures
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.settings import Settings
from mmseg_moe.models.classifiers.hierarchy import cluster_confusions, split_by_ancestor
from mmseg_moe.utils import InputError, Output, command, say, say_notes, say_table, show, some
from mmseg_moe.utils.config import (
    CONFIGS,
    base_reference,
    find_config,
    literal,
    read_config,
    shipped_configs,
)


def _call(args: Namespace, *first: str) -> Any:
    """Call the command's Python function. Each option is its argument of the same name."""
    skipped = ("command", "local_rank", "exit_messages", "all", "more_data", *first)
    keywords = {name: value for name, value in vars(args).items() if name not in skipped}
    arguments = [getattr(args, name) for name in first] + getattr(args, "more_data", [])
    return getattr(mmseg_moe, args.command)(*arguments, **keywords)


def _options(args: Namespace, *names: str) -> dict:
    return {name: getattr(args, name) for name in names}


def _config(args: Namespace, work_dir: str | None = None) -> Config:
    return load_config(args.source, work_dir=work_dir, **_options(args, "data_root", "cfg_options"))


def _model(args: Namespace, device: str | None = "cpu") -> Any:
    return load_model(args.model, device=device, **_options(args, "config", *Settings._fields))


def _show_result(result: TrainResult) -> None:
    if result.model is None:
        return say("The config turns checkpoints off, so no model was saved")
    rows = []
    score = result.score
    if score.headline:
        rows.append(("Scores", f"{describe_figures(score.figures)}  on {score.scored_on}"))
    if score.interval:
        low, high = score.interval
        span = f"{score.headline} {low} to {high}, at 95 %"
        rows.append(("Interval", f"{span}, over {score.groups} groups of images"))
    rows += [("", sentence) for sentence in score.sentences()]
    rows.append(("Model", str(result.model)))
    if result.report:
        rows.append(("Report", str(result.report)))
    config = ["--config", result.config] if result.config else []
    rows.append(("Next", command("predict", result.work_dir, "PHOTOS", "--out", "out", *config)))
    say("")
    say_table(rows)


def train(args: Namespace) -> None:
    _show_result(_call(args, "source"))


def init(args: Namespace) -> None:
    config = _call(args, "data", "out")
    values: dict[str | None, list[str]] = {}
    for value, name in config["mask_values"]:
        values.setdefault(name, []).append(format_value(value))
    classes = [
        str(name) if texts == [name] else f"{some(texts)} -> {name or '(void)'}"
        for name, texts in values.items()
    ]
    say_table([("Classes", ", ".join(classes)), *config["reasons"].items()])
    say_table([("Wrote", args.out), ("Next", command("train", args.out))])


def check(args: Namespace) -> int:
    by_split = _call(args, "source")
    results = [result for parts in by_split.values() for result in parts]
    problems = list({p.args: p for result in results for p in result.problems}.values())
    say(class_table(by_split))
    indexes = {result.index.root: result.index for result in results if result.index}
    notes = []
    for index in indexes.values():
        if args.all:
            say(*(f"{path}: {use}" for path, use in sorted(index.file_uses().items())))
        notes += index.summary()
    say_notes(notes + [note for result in results for note in result.notes])
    lines = [str(problem) for problem in problems] if args.all else grouped(problems)
    say(*lines, f"{len(problems)} problem(s) found.")
    return 1 if problems else 0


def test(args: Namespace) -> None:
    _call(args)


def extend(args: Namespace) -> None:
    _show_result(_call(args))


def distill(args: Namespace) -> None:
    _show_result(_call(args))


def prepare(args: Namespace) -> None:
    counts = _call(args)
    benchmark = BENCHMARKS[args.name]
    where = ["--data-root", args.data_root] if args.data_root else []
    sizes = ", ".join(f"{count} images for {split}" for split, count in counts.items())
    say_table([("Data", f"{args.data_root or benchmark.root}: {sizes}")])
    say_table([("Next", command("train", benchmark.config, *where))])


def compare(args: Namespace) -> None:
    result = _call(args)
    for make_rows in (comparison.class_rows, comparison.setting_rows, comparison.summary_rows):
        rows = make_rows(result.variants)
        if rows:
            say(as_text(rows))
    say_table([("Table", str(result.table)), ("Page", str(result.page))])


def demo(args: Namespace) -> None:
    result, picture = run_demo(args.work_dir, args.max_iters)
    _show_result(result)
    say_table([("Experts", str(picture))])


def predict(args: Namespace) -> int:
    model = _model(args, args.device)
    options = _options(args, "explain", "polygons", "probabilities", "every", "exact")
    failures = model.write_results(args.inputs, args.out, **options)
    say(f"Results are in {args.out}")
    if failures:
        show(f"mmseg-moe: {len(failures)} input(s), named above, failed", sys.stderr)
    return 1 if failures else 0


def suggest(args: Namespace) -> None:
    photos = _call(args)
    say(f"{len(photos)} photo(s) are in {args.out}, with model-labelled outlines to correct")
    say_table([("Next", command("train", "DATA", args.out))])


def export(args: Namespace) -> None:
    from mmseg_moe.deploy.export_onnx import export_onnx  # needs the [export] extra

    outcome = export_onnx(_model(args), args.out, args.size)
    say(f"Wrote {args.out}. {outcome}")


def publish(args: Namespace) -> None:
    options = _options(args, "half", "without_backbone", "terms", "credit")
    path = publish_model(_model(args), args.out, **options)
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
    from mmseg_moe.apis import sweep as sweeping  # slow to import, and other commands do without

    cfg = _config(args, args.out)
    result = sweeping.sweep(cfg, args.model, args.out, args.thresholds or sweeping.THRESHOLDS)
    for key in ("superclasses", "confidence", "val"):
        if result.get(key):
            say(sweeping.table(result[key]))
    if "chosen_T" in result:
        say(f"Chosen on the images held out from training: T = {result['chosen_T']:g}")


def superclasses(args: Namespace) -> None:
    from mmseg_moe.apis.sweep import confusion_matrix

    output = Output(args.out).require_free()
    cfg = _config(args)
    if bool(args.model) == bool(args.wordnet):
        raise InputError("Give either a checkpoint to cluster or --wordnet")
    if args.wordnet:
        data = cfg.train_dataloader.dataset
        names = class_names(Path(data.data_root, data.split))
        groups = split_by_ancestor(args.wordnet, names, args.ancestor)
    else:
        groups = cluster_confusions(*confusion_matrix(cfg, args.model), args.count)
    output.write(json.dumps(groups, indent=1))
    sizes = ", ".join(f"{name} ({len(group)})" for name, group in groups.items())
    say(f"Wrote {args.out}: {sizes}")
