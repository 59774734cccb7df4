"""``check``: every problem in the data, what becomes of each file, and the classes' shares."""

import copy
from collections.abc import Sequence

import numpy as np
from mmengine import Config, DefaultScope
from mmseg.registry import DATASETS, METRICS, MODELS
from prettytable import PrettyTable

from mmseg_moe.autoconfig.more_data import folder_dataset, join_classes
from mmseg_moe.datasets import LabelledFolder
from mmseg_moe.datasets.analysis.check import (
    CheckResult,
    check_data,
    check_dataset,
    config_problems,
)
from mmseg_moe.datasets.analysis.groups import FOLDS
from mmseg_moe.datasets.bands import common_kind
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.index import index_folder
from mmseg_moe.datasets.labelled_folder import share_index
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.splitting import add_folders, split_for_training
from mmseg_moe.engine.records import after_training
from mmseg_moe.evaluation.selection import select
from mmseg_moe.utils import building_from_config, some
from mmseg_moe.utils.config import as_list, dataset_configs, settle_model_config

from .arguments import Names, PathLike, RunArgs, Values, configure, make_args, running_command

ResultsBySplit = dict[str, list[CheckResult]]


def check(
    source: PathLike,
    *more_data: PathLike,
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
) -> ResultsBySplit:
    """Read data folders or a config's data. The keywords are the flags of ``mmseg-moe check``."""
    args = make_args(**locals())
    with running_command(), DefaultScope.overwrite_default_scope("mmseg"):
        if args.data:
            return _check_folders(args)
        return _check_config(configure(args))


def _images(results: list[CheckResult]) -> set[str]:
    return {stats.sample.image for result in results for stats in result.samples}


def _note_on_scoring(val: list[CheckResult], train: list[CheckResult]) -> None:
    """Say now what a run would say of its score."""
    if val and not any(result.problems for result in val):
        record = after_training(Provenance(), train, is_taught=False)
        selection = select(val, record, train, FOLDS)
        val[0].notes += selection.notes() + selection.caveats


@building_from_config()
def _check_config(cfg: Config) -> ResultsBySplit:
    """A test split that repeats the validation split is not shown again."""
    settle_model_config(cfg, MODELS)
    model = MODELS.build(cfg.model)
    splits = [split for split in ("train", "val", "test") if cfg.get(f"{split}_dataloader")]
    loaders = {f"{split}_dataloader": copy.deepcopy(cfg[f"{split}_dataloader"]) for split in splits}
    share_index(list(loaders.values()), Provenance())
    results: ResultsBySplit = {}
    for split in splits:
        metrics = [METRICS.build(metric) for metric in as_list(cfg.get(f"{split}_evaluator"))]
        checked: list[CheckResult] = []
        for settings in dataset_configs(loaders, (split,)):
            dataset = DATASETS.build({**settings, "lazy_init": True})
            for result in check_data(model, dataset):
                result.problems += config_problems(model, dataset, metrics)
                checked.append(result)
        val_images = _images(results.get("val", []))
        if split == "test" and val_images and val_images <= _images(checked):
            results["val"][0].problems += [p for result in checked for p in result.problems]
        else:
            results[split] = checked
    _note_on_scoring(results.get("val", []), results.get("train", []))
    return results


def _check_folders(args: RunArgs) -> ResultsBySplit:
    scans = args.scan_folders()
    first = split_for_training(index_folder(scans[0]), Provenance(), folds=())
    index = add_folders(first, scans[1:])
    class_map = map_classes(scans[0])
    maps = [class_map, *(join_classes(scans[0], class_map, scan) for scan in scans[1:])]
    pipeline: list[dict] = [{"type": "LoadSceneImage"}]
    kind = common_kind(first)
    if kind:
        bands, depth = kind
        pipeline = [{"type": "ScaleBands", "depth": depth, "ranges": [[0, 1]] * bands}]
    index.notes += [f"Read as {scan.contents.format}" for scan in scans]

    def check_split(number: int, split: str) -> CheckResult:
        settings = folder_dataset(scans[number], maps[number])
        del settings["type"]
        settings.update(split=split, metainfo={"classes": class_map.classes}, pipeline=pipeline)
        settings.update(index=index, folder_values=[folder_map.values for folder_map in maps])
        dataset = LabelledFolder(**settings, lazy_init=True)
        return check_dataset(dataset)

    results = {split: [check_split(0, split)] for split in index.splits if index.splits[split]}
    results["train"] += [check_split(number, "more") for number in range(1, len(scans))]
    if index.scored:
        scored = results.get("val") or [check_split(0, "val")]
        _note_on_scoring(scored, results["train"])
        index.notes += scored[0].notes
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
