"""``check``: every problem in the data, every file's fate, and the classes' frequencies."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config, DefaultScope
from mmseg.registry import DATASETS, METRICS, MODELS
from prettytable import PrettyTable

from mmseg_moe.datasets import LabelledFolder
from mmseg_moe.datasets.analysis.check import CheckResult, check_dataset
from mmseg_moe.datasets.bands import common_kind
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.index import DataOptions, scan
from mmseg_moe.engine.check_data import check_data
from mmseg_moe.engine.leaks import without_leaks
from mmseg_moe.utils.config import as_list, dataset_configs, settle_model_config
from mmseg_moe.utils.console import some
from mmseg_moe.utils.errors import building_from_config

from .arguments import configure, make_args
from .command_scope import running_command

ResultsBySplit = dict[str, list[CheckResult]]


def check(source: str | Path, **options: Any) -> ResultsBySplit:
    """Read a data folder or a config's data, as ``mmseg-moe check`` does."""
    args = make_args(source, **options)
    with running_command(), DefaultScope.overwrite_default_scope("mmseg"):
        if args.data:
            return _check_folder(args.data, args.data_options)
        return _check_config(configure(args))


def _images(results: list[CheckResult]) -> set[str]:
    return {stats.sample.image for result in results for stats in result.samples}


@building_from_config()
def _check_config(cfg: Config) -> ResultsBySplit:
    """A test split that repeats the validation split is not shown again."""
    settle_model_config(cfg, MODELS)
    model = MODELS.build(cfg.model)
    results: ResultsBySplit = {}
    for split in ("train", "val", "test"):
        if not cfg.get(f"{split}_dataloader"):
            continue
        metrics = [METRICS.build(metric) for metric in as_list(cfg.get(f"{split}_evaluator"))]
        own: list[CheckResult] = []
        for settings in dataset_configs(cfg, (split,)):
            own += check_data(model, DATASETS.build({**settings, "lazy_init": True}), metrics)
        val_images = _images(results.get("val", []))
        if split == "test" and val_images and val_images <= _images(own):
            results["val"][0].problems += [p for result in own for p in result.problems]
        else:
            results[split] = own
    train = [stats for result in results.get("train", ()) for stats in result.samples]
    for result in results.get("val", ()):
        if result.index is None:  # an index has left copies out already
            without_leaks(result.samples, train, set(), result.notes)
    return results


def _check_folder(root: str, options: DataOptions) -> ResultsBySplit:
    index = scan(root, options, folds=())
    class_map = map_classes(index)
    pipeline: list[dict] = [{"type": "LoadSceneImage"}]
    kind = common_kind(index)
    if kind:
        bands, depth = kind
        pipeline = [{"type": "ScaleBands", "depth": depth, "ranges": [[0, 1]] * bands}]
    index.notes.insert(0, f"Read as {index.scan.contents.format}")
    results = {}
    for split, samples in index.splits.items():
        if samples:
            dataset = LabelledFolder(
                data_root=root,
                split=split,
                metainfo={"classes": class_map.classes},
                mask_values=class_map.values,
                pipeline=pipeline,
                lazy_init=True,
                **options.dataset_settings(),
            )
            dataset.index = index
            results[split] = [check_dataset(dataset)]
    return results


def class_table(results: ResultsBySplit) -> str:
    table = PrettyTable(align="r")
    notes = []
    for split, parts in results.items():
        if not parts:
            notes.append(f"Not checked: {split}, whose loaders are not those of images and masks")
            continue
        if not table.field_names:
            classes = [*parts[0].classes, "(void)"]
            table.add_column("Class", classes, align="l")
        if any(len(part.pixels) != len(classes) for part in parts):
            continue  # its classes differ from the model's, which is among the problems
        pixels = np.sum([part.pixels for part in parts], 0)
        shares = [f"{100 * count / max(pixels.sum(), 1):.2f} %" for count in pixels]
        table.add_column(f"{split} ({sum(len(part.samples) for part in parts)})", shares, align="r")
        unseen = [name for name, count in zip(classes[:-1], pixels, strict=False) if not count]
        if unseen:
            notes.append(f"Never seen in {split}: {some(unseen, 12)}")
    return "\n".join([str(table), *notes])
