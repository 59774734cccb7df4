"""``mmseg-moe test DATA MODEL``: a config that scores a stored model on a data folder."""

from collections.abc import Sequence
from dataclasses import replace

from mmengine import Config

from mmseg_moe.checkpoint import Checkpoint
from mmseg_moe.checkpoint.stored_config import safe_inference_config, stored_config
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.io.masks import RawMask
from mmseg_moe.datasets.mask_decoder import BACKGROUND, is_background
from mmseg_moe.datasets.mask_values import ValueNames
from mmseg_moe.datasets.problems import raise_problems
from mmseg_moe.datasets.provenance import Provenance
from mmseg_moe.datasets.splitting import split_for_training
from mmseg_moe.deploy.publish import mmseg_config
from mmseg_moe.utils import InputError, some
from mmseg_moe.utils.config import dataset_configs, read_config

from .builder import LOAD_MASK, tta_pipeline


def stored_parts(checkpoint: Checkpoint) -> dict:
    config = stored_config(checkpoint)
    if not config or "decode_head" not in config["model"]:
        raise InputError(
            f"{checkpoint.name} is not a segmenter that mmseg-moe wrote, so it needs a config in "
            "place of the data folder"
        )
    return safe_inference_config(config, checkpoint.name)


def _as_trained(checkpoint: Checkpoint, masks: Sequence[RawMask]) -> ValueNames | None:
    """The meaning that the masks' values had in training, if these masks have no others."""
    data: dict = next(dataset_configs(stored_config(checkpoint), ("train",)), {})
    stored = checkpoint.meta.get("mask_values") or data.get("mask_values") or ()
    pairs = [(v if isinstance(v, int | str) else tuple(v), name) for v, name in stored]
    if not pairs and data.get("ignore_index") is not None:
        void = dict.fromkeys([data["ignore_index"], 255])
        pairs = [*enumerate(checkpoint.classes), *void.items()]
    known = dict(pairs).keys()
    numbers = {number for mask in masks for number in mask.numbers or ()}
    if numbers == {0, 255} and dict(pairs).get(255) not in checkpoint.classes:
        return None  # black and white, where training had class numbers
    if not {name for _, name in pairs} <= {*checkpoint.classes, None}:
        return None
    fits = all(set(m.numbers or m.colours) <= known or set(m.colours) <= known for m in masks)
    return pairs if pairs and fits else None


def values_for(checkpoint: Checkpoint, index: DatasetIndex) -> ValueNames:
    """Labels mean the model's classes: by name where the data names them."""
    classes = checkpoint.classes
    options = index.scan.options
    table = index.scan.contents.class_list
    masks = [stats.mask for stats in index.samples if stats.mask]
    has_shapes = any(mask.names is not None for mask in masks)
    names = options.classes or (table and table.names)
    states_values = options.mask_values or options.void or (table and table.values)
    if not (states_values or has_shapes) and list(names or classes) in (classes, classes[1:]):
        as_trained = _as_trained(checkpoint, masks)
        if as_trained:
            return as_trained
    if not names and any(mask.names is None for mask in masks):
        options = replace(options, classes=classes)
    pairs = map_classes(index.scan, options).values

    present: set = set()
    for mask in masks:
        present.update(mask.names or (), mask.numbers or (), mask.colours)
    unknown = [name for value, name in pairs if name and name not in classes and value in present]
    strangers = [name for name in unknown if not is_background(name)]
    if strangers:
        raise InputError(
            f"The model has no class {some(strangers, 8)}. Its classes are {some(classes, 20)}. "
            "--classes renames the data's, and `mmseg-moe extend` adds new ones to a model."
        )
    background = next(filter(is_background, classes), None)
    if background is None and unknown:
        index.notes.append(f"The model has no {BACKGROUND} class, so those pixels are not scored")

    def models_name(name: str | None) -> str | None:
        if name is None or name in classes:
            return name
        return background if is_background(name) else None

    return [(value, models_name(name)) for value, name in pairs]


def scoring_config(index: DatasetIndex, checkpoint: Checkpoint) -> Config:
    """Score on the test split, or else validation; of data with no split, on all images."""
    raise_problems(index.problems)
    has_splits = sum(bool(members) for members in index.splits.values()) > 1
    if has_splits:  # as for training, so that copies leave them
        split_for_training(index, Provenance(), folds=())
    hosted = mmseg_config(stored_parts(checkpoint))
    *steps, pack = hosted["test_pipeline"]
    dataset_meta = checkpoint.meta["dataset_meta"]
    dataset = {
        "type": "LabelledFolder",
        "data_root": str(index.root),
        "split": "test" if has_splits else "all",
        "test_mode": True,
        "metainfo": {
            key: dataset_meta[key] for key in ("classes", "palette") if key in dataset_meta
        },
        "mask_values": values_for(checkpoint, index),
        **index.scan.options.dataset_settings(),
        **index.stored_split(),
        "pipeline": [*steps, LOAD_MASK, pack],
    }
    cfg = read_config("_base_/runtime.py")
    sampler = dict(type="DefaultSampler", shuffle=False)
    cfg.test_dataloader = dict(batch_size=1, sampler=sampler, dataset=dataset)
    cfg.test_evaluator = dict(type="SceneParsingMetric")
    cfg.update(model=hosted["model"], tta_pipeline=tta_pipeline(steps), val_cfg=None)
    return cfg
