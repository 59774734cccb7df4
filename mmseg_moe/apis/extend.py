"""``extend MODEL DATA``: new classes for any segmenter of ours, from labels of those alone."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from mmengine.device import get_device

from mmseg_moe.autoconfig.batch_size import GPU, STORED
from mmseg_moe.autoconfig.builder import Recipe, class_weights, schedule
from mmseg_moe.autoconfig.config_file import config_text, model_literal, path_literal
from mmseg_moe.autoconfig.scale import Scale
from mmseg_moe.autoconfig.speed import measure_speed
from mmseg_moe.autoconfig.test_config import stored_parts
from mmseg_moe.autoconfig.time_budget import allocate_gpu_time, allocate_time, usable_seconds
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.class_mapping import BACKGROUND, is_background
from mmseg_moe.datasets.index import Description, describe
from mmseg_moe.datasets.io.masks import IGNORE_INDEX
from mmseg_moe.datasets.io.raster import upright
from mmseg_moe.datasets.mask_decoder import MaskDecoder
from mmseg_moe.datasets.samples import read_aligned
from mmseg_moe.engine.runner import SafeRunner
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.layers.vision_transformer import PATCH
from mmseg_moe.utils.config import find_typed_dicts, literal
from mmseg_moe.utils.console import say_notes, track
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import Output
from mmseg_moe.visualization.label_maps import distinct_colours

from .arguments import Flags
from .model_labels import ModelLabels
from .train import Wishes, run_planned, work_dir_for

MINUTES = 3.0
WEIGHT_POWER = 0.1  # half that of `train`, or the new classes take the old ones' pixels
MAX_VALIDATED = 16  # the old model has to label these first
_REST = ("other", "others", "rest", "none", "null", "void", "old", "unknown")

STAND_IN = """
# Validation: the new labels, over the old model's answers. Those are model-labelled.
val_dataloader["dataset"] = dict(
    **{settings},
    data_root={root},
    metainfo=data["metainfo"],
    pipeline=scoring_pipeline,
)
test_dataloader = val_dataloader
grow_from = {model}
"""


def _in_models_terms(data: Description, old: Predictor) -> tuple[list[int], int]:
    """Rewrite ``data``'s classes as the grown model's. Return the ids that it labels, and the id
    of an old class that stands for "unlabelled": the expert learns only that it is none of its own.
    """

    def unlabelled(name: str) -> bool:
        return is_background(name) or (name.lower() in _REST and name == data.classes[0])

    pixels = dict(zip(data.classes, data.by_class(data.facts)[0].sum(0), strict=True))
    labelled = [name for name in data.classes if pixels[name] and not unlabelled(name)]
    if numbered := [
        name for name in labelled if not data.found.classes and not data.reading.classes
    ]:
        raise InputError(
            f"{data.root} does not name its classes ({', '.join(numbered)}). Pass --classes "
            f"{BACKGROUND},NAME,..."
        )
    classes = old.classes + [name for name in labelled if name not in old.classes]
    if len(classes) == len(old.classes) or len(classes) > IGNORE_INDEX:
        raise InputError(
            f"{data.root} must label a class that the model lacks, for at most {IGNORE_INDEX} in all. "
            "To train further on the old classes, use `train --fine-tune`."
        )
    spare = next((name for name in old.classes if name not in labelled), None)
    # Without a class for the rest, whatever is void was simply not labelled.
    void = None if any(pixels[name] and unlabelled(name) for name in data.classes) else spare
    data.mask_values = [
        (v, void if n is None else n if n in labelled else spare) for v, n in data.mask_values
    ]
    data.classes, data.colours = (
        classes,
        old.palette + distinct_colours(len(classes))[len(old.classes) :],
    )
    return [
        classes.index(name) for name in labelled
    ], IGNORE_INDEX if spare is None else classes.index(spare)


@torch.no_grad()
def _grown_model(old: Predictor, claims: list[int], classes: int, weights: list[float]) -> dict:
    """The new expert reads the old backbone's finest map and its last."""
    assert old.input
    maps = old.model.extract_feat(torch.zeros(1, old.input.bands, 224, 224, device=old.device))
    finest = max(range(len(maps)), key=lambda at: maps[at].shape[2])
    deepest = max(range(len(maps)), key=lambda at: (maps[at].shape[1], at))
    expert = {
        "channels": 64,
        "reduce_channels": 128,
        "dilations": (1, 2, 4),
        "norm_cfg": {"type": "BN"},
        "dropout_ratio": 0.0,
    }
    if maps[finest].shape[2] > maps[deepest].shape[2]:
        levels = {
            "in_channels": [maps[finest].shape[1], maps[deepest].shape[1]],
            "in_index": [finest, deepest],
        }
        expert.update(
            type="MoESPPlusHead", **levels, skip_channels=64, image_expert=False, logit_scale=4.0
        )
    else:
        expert.update(type="MoESPHead", in_channels=maps[deepest].shape[1], in_index=deepest)
    model = copy.deepcopy(old.config["model"])
    for key in ("auxiliary_head", "keep_logits"):
        model.pop(key, None)
    for part in find_typed_dicts(model):
        part.pop("tuned_blocks", None)
    losses = [{"type": "UpsampleCrossEntropyLoss", "class_weight": weights}]
    head = {
        "type": "ExtendedHead",
        "base": model["decode_head"],
        "expert": expert,
        "claims": claims,
    }
    head.update(num_classes=classes, loss_decode=losses, align_corners=old.model.align_corners)
    padding = {"size": None, "size_divisor": 1, "seg_pad_val": IGNORE_INDEX}
    return {
        **model,
        "decode_head": head,
        "frozen_backbone": True,
        "data_preprocessor": {**model["data_preprocessor"], **padding},
    }


def _recipe(data: Description, old: Predictor, claims: list[int], minutes: float) -> Recipe:
    assert old.input
    pixels = data.by_class(data.splits["train"])[0].sum(0)
    weights = class_weights(
        np.array([pixels.sum() - pixels[claims].sum(), *pixels[claims]]), WEIGHT_POWER
    )
    model = _grown_model(old, claims, len(data.classes), weights)
    steps = [
        s
        for s in old.config["test_pipeline"]
        if not s["type"].startswith(("Load", "Pack", "ScaleBands"))
    ]
    usual = sorted((item.size for item in data.splits["train"]), key=np.prod)[
        len(data.splits["train"]) // 2
    ]
    size = usual
    for sizing in old.input.sizings:
        size = sizing.size_for(*size)
    stored, native = "DINOv2" in str(model["backbone"]), float(np.sqrt(np.prod(usual)))
    by_area = any(s.area or s.within or s.fixed for s in old.input.sizings)
    factor = None if by_area else round(float(np.sqrt(np.prod(size))) / native, 3)
    scale = Scale(
        int(np.prod(size)) if by_area else None, factor, 28 if stored else 16, native, 1, ""
    )
    on_gpu = get_device() == "cuda"
    stored = stored and not on_gpu
    batch = (GPU if on_gpu else STORED[0]).within(scale)
    budget = (allocate_gpu_time if on_gpu else partial(allocate_time, stored=stored))(
        replace(data, splits={**data.splits, "val": data.splits["val"][:MAX_VALIDATED]}),
        scale,
        measure_speed(model, batch.size, batch.crop),
        0.85 * usable_seconds(data, minutes, on_gpu),
        batch=batch,
        processes=1,
        images=len(data.splits["train"]),
    )
    recipe = Recipe(
        "_base_/extension.py",
        settings={"model": model},
        test_steps=steps,
        validated=budget.validated,
    )
    window = scale.window if stored else batch.crop
    varied = {
        **scale.step,
        "ratio_range": (0.85, 1.15),
        **({"window": window, "on_object": 0.5} if window else {}),
    }
    light = 0.25 if old.input.scaling else 1.0
    recipe.train_steps = [
        varied,
        {"type": "RandomFlip", "prob": 0.5},
        {"type": "Relight", "strength": light},
    ]
    recipe.loader = {"batch_size": batch.size}
    loop = {
        "type": "StoredFeatureLoop",
        "views": budget.views,
        "crop": batch.crop // PATCH,
        "on_object": 0.5,
        "relight": light,
    }
    schedule(recipe, budget, loop if stored else {"type": "FastTrainLoop"})
    recipe.reasons = {
        "Expert": (
            f"learns {', '.join(data.classes[k] for k in claims)}; the old weights stay as they are"
        ),
        "TimeBudget": f"{minutes:g} min gives {budget.steps} steps: {budget.reason}",
        "Scoring": (
            "old classes against the old model's own answers, so they show only what is kept"
        ),
    }
    return recipe


def extend(
    model: str,
    root: str,
    wishes: Wishes,
    flags: Flags,
    work_dir: str | None,
    resume: bool = False,
    launcher: str = "none",
) -> SafeRunner:
    folder = work_dir_for(root, work_dir, "_extended")

    def write(output: Output) -> None:
        stored_parts(read_checkpoint(model))
        old, data = load_model(model), describe(root, wishes.reading)
        if old.input is None:
            raise InputError(
                f"{model} cannot be extended: its {old.unknown_step} is not one that I can follow"
            )
        data.kind = old.input.scaling and old.input.scaling.kind
        data.given_scaling = next(
            (s for s in old.config["test_pipeline"] if s["type"] == "ScaleBands"), None
        )
        claims, unlabelled = _in_models_terms(data, old)
        say_notes(data.found.notes)
        recipe = _recipe(data, old, claims, MINUTES if wishes.minutes is None else wishes.minutes)

        coding, val = MaskDecoder.from_values(data.mask_values, data.classes), data.splits["val"]
        chosen = [
            val[at] for at in np.linspace(0, len(val) - 1, recipe.validated or len(val)).astype(int)
        ]
        labels, old.fast = ModelLabels(folder / "stand_in", data.palette), True
        for sample in track((item.sample for item in chosen), "Asking the old model", len(chosen)):
            assert sample.label
            raster = read_aligned(sample.image, sample.label, wishes.reading.exif)
            own = coding.decode(sample.label.read(raster.pixels.shape[:2], wishes.reading.exif))
            labels.add(
                sample.image,
                upright(np.where(own == unlabelled, old(raster), own), raster.orientation),
            )
        more = STAND_IN.format(
            settings=literal(labels.dataset(), 4),
            root=path_literal(labels.folder, output.path),
            model=model_literal(model, output.path),
        )
        output.write(config_text(data, recipe, output.path, output.stamp) + more)

    stated = wishes.stated(MODEL=model, DATA=root)
    return run_planned(write, stated, replace(flags, config=None), folder, resume, launcher)
