"""``mmseg-moe test DATA MODEL``: a config that scores a stored model on a data folder."""

from collections.abc import Sequence
from pathlib import Path

from mmengine import Config

from mmseg_moe.checkpoint import Checkpoint, read_checkpoint
from mmseg_moe.checkpoint.stored_config import safe_inference_config, stored_config
from mmseg_moe.datasets.analysis.sample_stats import SampleStats
from mmseg_moe.datasets.class_mapping import BACKGROUND, Mapping, is_background, name_classes
from mmseg_moe.datasets.index import Reading, read_data
from mmseg_moe.datasets.problems import note_about, raise_problems
from mmseg_moe.datasets.samples import FoundSamples
from mmseg_moe.deploy.publish import mmseg_config
from mmseg_moe.utils.config import dataset_configs, read_config
from mmseg_moe.utils.console import say_notes, some
from mmseg_moe.utils.errors import InputError

from .config_file import tta_pipeline


def stored_parts(checkpoint: Checkpoint) -> dict:
    if not (config := stored_config(checkpoint)) or "decode_head" not in config["model"]:
        raise InputError(
            f"{checkpoint.name} is not a segmenter that mmseg-moe wrote, so it needs a config in "
            "place of the data folder"
        )
    return safe_inference_config(config, checkpoint.name)


def _as_trained(checkpoint: Checkpoint, facts: Sequence[SampleStats]) -> Mapping | None:
    """The meaning that the masks' values had in training, if these masks have no others."""
    data: dict = next(dataset_configs(stored_config(checkpoint), ("train",)), {})
    stored = checkpoint.meta.get("mask_values") or data.get("mask_values") or ()
    pairs = [(v if isinstance(v, int | str) else tuple(v), name) for v, name in stored]
    if not pairs and data.get("ignore_index") is not None:
        pairs = [
            *enumerate(checkpoint.classes),
            *dict.fromkeys([data["ignore_index"], 255]).items(),
        ]
    known = dict(pairs).keys()
    numbers = {number for f in facts if f.mask for number in f.mask.numbers or ()}
    if numbers == {0, 255} and dict(pairs).get(255) not in checkpoint.classes:
        return None  # black and white, where training had class numbers
    if not {name for _, name in pairs} <= {*checkpoint.classes, None}:
        return None
    fits = all(
        set(m.numbers or m.colours) <= known or set(m.colours) <= known
        for f in facts
        if (m := f.mask)
    )
    return pairs if pairs and fits else None


def values_for(
    checkpoint: Checkpoint, found: FoundSamples, facts: Sequence[SampleStats], reading: Reading
) -> Mapping:
    """Labels mean the model's classes: by name where the data names them."""
    classes, masks = checkpoint.classes, [item.mask for item in facts if item.mask]
    names = reading.classes or found.classes
    stated = reading.mask_values or reading.void or found.values
    alike = not stated and list(names or classes) in (classes, classes[1:])
    if alike and (trained := _as_trained(checkpoint, facts)):
        return trained
    if not names:
        return name_classes(found, masks, classes, reading.mask_values, reading.void)[1]
    pairs = name_classes(found, masks, reading.classes, reading.mask_values, reading.void)[1]
    backdrop = next(filter(is_background, classes), None)
    present = {
        value
        for mask in masks
        for value in (*(mask.names or ()), *(mask.numbers or ()), *mask.colours)
    }
    strangers = [
        n for v, n in pairs if n and n not in classes and not is_background(n) and v in present
    ]
    if strangers:
        raise InputError(
            f"The model has no class {some(strangers, 8)}. Its classes are {some(classes, 20)}. "
            "--classes renames the data's, and `mmseg-moe extend` adds new ones to a model."
        )
    if backdrop is None and any(name and name not in classes and v in present for v, name in pairs):
        found.notes.append(f"The model has no {BACKGROUND} class, so those pixels are not scored")
    return [
        (v, n if n in classes else backdrop if n and is_background(n) else None) for v, n in pairs
    ]


def scoring_config(data: str | Path, model: str, reading: Reading) -> Config:
    """The test split, or else validation; of data with no split, what the model has not seen."""
    checkpoint, (found, facts) = read_checkpoint(model), read_data(data, reading)
    raise_problems(found.problems)
    parts, values = stored_parts(checkpoint), values_for(checkpoint, found, facts, reading)
    own = {item.sample.split for item in facts}
    split = "test" if own & {"val", "test"} and len(own) > 1 else "all"
    scored = [
        f for f in facts if split == "all" or f.sample.split == ("test" if "test" in own else "val")
    ]
    trained = {mark[:8] for mark in checkpoint.trained_on}
    seen = [item for item in scored if item.digest[:8] in trained]
    outcome = "so the scores flatter it" if len(seen) == len(scored) else "and are left out"
    say_notes(
        found.notes
        + note_about([f.sample.image for f in seen], f"image(s) trained this model, {outcome}")
    )

    cfg, hosted = read_config("_base_/runtime.py"), mmseg_config(parts)
    load, mask, (*steps, pack) = (
        hosted["test_pipeline"][:1],
        {"type": "LoadSceneMask"},
        hosted["test_pipeline"][1:],
    )
    dataset = {
        "type": "LabelledFolder",
        "data_root": str(data),
        "split": split,
        "metainfo": {
            key: checkpoint.meta["dataset_meta"][key]
            for key in ("classes", "palette")
            if key in checkpoint.meta["dataset_meta"]
        },
        "mask_values": values,
        "leave_out": [item.digest[:8] for item in seen] if len(seen) < len(scored) else [],
        "pipeline": [*load, *steps, mask, pack],
        **reading.dataset_settings(),
    }
    cfg.update(
        model=hosted["model"],
        test_dataloader={
            "batch_size": 1,
            "sampler": {"type": "DefaultSampler", "shuffle": False},
            "dataset": dataset,
        },
        test_evaluator={"type": "SceneParsingMetric"},
        tta_pipeline=tta_pipeline([*load, *steps]),
        val_cfg=None,
    )
    return cfg
