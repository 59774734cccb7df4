"""The config for a data folder. Every command that trains on one builds it here."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.device import get_device

from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.datasets.class_mapping import ClassMap
from mmseg_moe.datasets.index import DatasetIndex
from mmseg_moe.datasets.io.tiff import is_tiff
from mmseg_moe.layers.vision_transformer import PATCH
from mmseg_moe.models.segmentors.router import has_dinov2
from mmseg_moe.utils import Output
from mmseg_moe.utils.config import Expression, base_reference, literal, source_of

from .batch_size import BatchShape
from .scale import Scale
from .time_budget import VALIDATIONS, TimeBudget

TTA_RATIOS = (0.5, 0.75, 1.0, 1.25, 1.5)
LOAD_MASK = {"type": "LoadSceneMask"}
PACK = {"type": "PackSegInputs"}


@dataclass
class TrainingSetup:
    """The choices that a config is built from.

    Attributes:
        base: The shipped config that it inherits from.
        stores_features: Whether a frozen backbone runs once for each copy of an image, and the
            head trains on what was stored.
        ratio_range: How far training images are shrunk and enlarged.
        band_scaling: The ``ScaleBands`` step, for images that are not photos.
        test_steps: How an image is resized for prediction.
        reasons: Each choice in words, for the user.
        overrides: Any further settings.
        validates_on_views: See ``Workload``.
        search: The settings of the ``DetailSearchHook``.
        knows_scale: See ``FamiliarityHook``.
    """

    base: str
    model: dict
    scale: Scale
    batch: BatchShape
    budget: TimeBudget
    stores_features: bool
    ratio_range: tuple[float, float]
    band_scaling: dict | None
    test_steps: list[dict]
    reasons: dict[str, str]
    overrides: dict = field(default_factory=dict)
    validates_on_views: bool = False
    search: dict = field(default_factory=dict)
    knows_scale: bool = False

    @property
    def relight_strength(self) -> float:
        """A measurement means its value, so it is changed less than a photo's brightness is."""
        scaling = self.band_scaling
        is_photo = scaling is None or (len(scaling["ranges"]), scaling["depth"]) == (1, "8-bit")
        return 1.0 if is_photo else 0.25


def tta_pipeline(steps: list[dict]) -> list[dict]:
    """From a test pipeline without its mask and its packing."""
    scales = [{"type": "Resize", "scale_factor": ratio} for ratio in TTA_RATIOS]
    if steps[-1]["type"] == "FitScale":
        scales = [{**steps[-1], "ratio_range": (ratio, ratio)} for ratio in TTA_RATIOS]
        steps = steps[:-1]
    flips = [{"type": "RandomFlip", "prob": prob} for prob in (0.0, 1.0)]
    return [*steps, {"type": "TestTimeAug", "transforms": [scales, flips, [LOAD_MASK], [PACK]]}]


def _pipelines(index: DatasetIndex, setup: TrainingSetup) -> dict[str, list[dict]]:
    load = [{"type": "LoadSceneImage"}]
    mmseg_loader = {"type": "LoadImageFromFile"}
    if setup.band_scaling:
        load = [{"type": "LoadSceneBands"}, setup.band_scaling]
        if is_tiff(index.samples[0].sample.image):
            mmseg_loader["imdecode_backend"] = "tifffile"
        else:
            mmseg_loader["color_type"] = "unchanged"
    resize = {**setup.scale.step, "ratio_range": setup.ratio_range}
    window = setup.scale.window if setup.stores_features else setup.batch.crop
    if window:
        resize.update(window=window, on_object=setup.batch.on_object)
    flip = {"type": "RandomFlip", "prob": 0.5}
    relight = {"type": "Relight", "strength": setup.relight_strength}
    test = [*load, *setup.test_steps, LOAD_MASK, PACK]
    pipelines = {
        "train_pipeline": [*load, LOAD_MASK, resize, flip, relight, PACK],
        "test_pipeline": test,
        "scoring_pipeline": [mmseg_loader, *test],
        "tta_pipeline": tta_pipeline([*load, *setup.test_steps]),
    }
    if setup.validates_on_views:
        pipelines["first_pipeline"] = [*load, LOAD_MASK, *setup.test_steps, PACK]
    return pipelines


def _schedule(setup: TrainingSetup, first_pipeline: list[dict] | None) -> dict:
    budget = setup.budget
    loop: dict = {"type": "FastTrainLoop"}
    if setup.stores_features:
        loop = dict(type="StoredFeatureLoop", views=budget.views, crop=setup.batch.crop // PATCH)
        loop.update(on_object=setup.batch.on_object, relight=setup.relight_strength)
        if first_pipeline:
            loop["first_pipeline"] = first_pipeline
    val_interval = -(-budget.steps // budget.validations)
    # A GPU's tuned model is large, and its steps are quick.
    saves = budget.validations if get_device() == "cuda" else 2 * VALIDATIONS
    schedule: dict = {
        "train_cfg": {**loop, "max_iters": budget.steps, "val_interval": val_interval},
        "default_hooks": {"checkpoint": {"interval": -(-budget.steps // saves)}},
    }
    schedule["default_hooks"]["detail"] = {"type": "DetailSearchHook", **setup.search}
    familiarity = {"type": "FamiliarityHook", "knows_scale": setup.knows_scale}
    schedule["default_hooks"]["familiarity"] = familiarity
    if budget.cross_validation:
        schedule["val_cfg"] = {"type": "CrossValidationLoop", **budget.cross_validation}
    return schedule


def build_config(index: DatasetIndex, class_map: ClassMap, setup: TrainingSetup) -> dict:
    """The config's variables, in the order in which ``write_config`` writes them."""
    pipelines = _pipelines(index, setup)
    first_pipeline = pipelines.pop("first_pipeline", None)
    config = {
        "_base_": Expression(f'"{base_reference(setup.base)}"'),
        "mask_values": class_map.values,
        "classes": class_map.classes,
        "palette": class_map.palette,
        "reasons": dict(setup.reasons),
        "model": setup.model,
        "randomness": {"seed": index.scan.options.seed},
        **setup.overrides,
        **_schedule(setup, first_pipeline),
        **pipelines,
    }
    if has_dinov2(setup.model):
        config["model"] = {**setup.model, "router": {"type": "UncertaintyRouter"}}
    data = {
        "type": "LabelledFolder",
        "data_root": index.root,
        "metainfo": {"classes": config["classes"], "palette": config["palette"]},
        "mask_values": config["mask_values"],
        **index.scan.options.dataset_settings(),
    }
    stored_split = index.stored_split()
    config.update(stored_split)
    data.update(stored_split)
    if index.scan.contents.class_list:
        data["class_list"] = index.scan.contents.class_list.entries()
    config["data"] = data

    train = {**data, "split": "train", "pipeline": config["train_pipeline"]}
    val = {**data, "split": "val", "pipeline": config["scoring_pipeline"]}
    config["train_dataloader"] = {"batch_size": setup.batch.size, "dataset": train}
    config["val_dataloader"] = {"dataset": val}
    config["test_dataloader"] = {"dataset": {**val, "split": "test"}}
    val_images = len(index.scored)
    if not val_images:
        config.update(val_dataloader=None, val_cfg=None, val_evaluator=None)
    elif setup.budget.validated < val_images:
        val["most"] = setup.budget.validated
        config["reasons"]["Subset"] = (
            f"only {val['most']} of {val_images} validation images are scored, to fit the time"
        )
        if not setup.budget.cross_validation:
            config["reasons"]["Subset"] += "; `test` scores all"
    return config


def concatenated(*datasets: dict) -> dict:
    """To stand in place of a base config's data set."""
    return {"_delete_": True, "type": "ConcatDataset", "datasets": list(datasets)}


COMMENTS = {
    "mask_values": "Each value in the labels, and its class. None is not trained on or scored.",
    "reasons": "Why the settings below are as they are. `train` prints these.",
    "scoring_pipeline": "MMSegInferencer looks for a LoadImageFromFile step.",
    "sides": "The data has no validation split. These are the images that train and validate.",
    "folds": "There is no validation split, so each fold is scored by a model that is blind to it.",
    "data": "What the three splits share.",
    "taught_by": "The model that labelled model_labelled/. This one inherits its terms.",
    "grow_from": "The model that is extended. Its weights do not change.",
}


def model_reference(model: str | Path) -> str | Path:
    """A work directory stands for the weights that it has chosen now."""
    return locate_checkpoint(model) if os.path.exists(model) else str(model)


def _path_expression(path: Path, config_path: Path) -> str:
    """Relative to the config where the two are of one project, so that it can move."""
    path = Path(os.path.abspath(path))
    path = path.parent.resolve() / path.name
    folder = config_path.resolve().parent
    shared = Path(os.path.commonpath([path, folder])) if path.anchor == folder.anchor else Path()
    is_near = len(shared.parts) > 2 and len(folder.parts) - len(shared.parts) <= 2
    if shared != folder and not is_near:
        return str(path)
    relative = Path(os.path.relpath(path, folder)).as_posix()
    return Expression('"""{{fileDirname}}/""" + ' + literal(relative))


def _with_references(value: Any, earlier: dict, config_path: Path) -> Any:
    """Refer to earlier variables by name, so that a user edits each setting in one place."""
    if isinstance(value, Path):
        return _path_expression(value, config_path)
    if not isinstance(value, dict | list):
        return value
    for name, variable in earlier.items():
        if variable is value:
            return Expression(name)
    if isinstance(value, list):
        test_pipeline = earlier.get("test_pipeline")
        if test_pipeline and value[1:] == test_pipeline:
            return [value[0], Expression("*test_pipeline")]
        return [_with_references(item, earlier, config_path) for item in value]
    items = {key: _with_references(item, earlier, config_path) for key, item in value.items()}
    shared = earlier.get("data")
    if shared and all(value.get(key) is item for key, item in shared.items()):
        own = (f"{key}={literal(item)}" for key, item in items.items() if key not in shared)
        return Expression(f"dict(**data, {', '.join(own)})")
    return items


def write_config(config: dict, output: Output, replaceable: bool = False) -> None:
    """``replaceable`` stamps the file as ours, until somebody edits it."""
    lines = [f"# {output.stamp}\n"] if replaceable else []
    earlier: dict = {}
    for name, value in config.items():
        if name in COMMENTS:
            lines.append(f"\n# {COMMENTS[name]}\n")
        lines.append(source_of({name: _with_references(value, earlier, output.path)}))
        earlier[name] = value
    output.write("".join(lines))
