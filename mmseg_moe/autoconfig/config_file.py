"""A recipe as a config file that a person can read and edit."""

import os
from pathlib import Path

from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.datasets.index import Description
from mmseg_moe.utils.config import literal, source_of
from mmseg_moe.utils.paths import base_reference

from .builder import Recipe

TTA_RATIOS = (0.5, 0.75, 1.0, 1.25, 1.5)
MASK, PACK = {"type": "LoadSceneMask"}, {"type": "PackSegInputs"}

TEMPLATE = """\
{head}
# Each value in the labels, and its class. None is void: neither trained on nor scored.
{classes}
# Why the settings below are as they are. `train` prints these.
{settings}
{pipelines}
{sides}data = dict(
    type="LabelledFolder",
    data_root={root},
    metainfo=dict(classes=classes, palette=palette),
    mask_values=mask_values,{extras}
)
train_dataloader = dict({loader}, dataset=dict(**data, split="train", pipeline=train_pipeline))
scoring_pipeline = [{first}, *test_pipeline]  # MMSegInferencer looks for that step
val_dataloader = dict(dataset=dict(**data, split="val"{most}, pipeline=scoring_pipeline))
test_dataloader = dict(dataset=dict(**data, split="test", pipeline=scoring_pipeline))
"""


def path_literal(path: Path, config: Path) -> str:
    """Relative to the config where the two are of one project, so that it can move."""
    path, folder = Path(os.path.abspath(path)), config.resolve().parent
    path = path.parent.resolve() / path.name
    shared = Path(os.path.commonpath([path, folder])) if path.anchor == folder.anchor else Path()
    near = shared == folder or (
        len(shared.parts) > 2 and len(folder.parts) - len(shared.parts) <= 2
    )
    if not near:
        return literal(path)
    return f'"""{{{{fileDirname}}}}/""" + {literal(Path(os.path.relpath(path, folder)).as_posix())}'


def model_literal(model: str, config: Path) -> str:
    """A work directory stands for the weights that it has chosen now."""
    return (
        path_literal(locate_checkpoint(model), config) if os.path.exists(model) else literal(model)
    )


def tta_pipeline(steps: list[dict]) -> list[dict]:
    """From a test pipeline without its mask and its packing."""
    scales = [{"type": "Resize", "scale_factor": ratio} for ratio in TTA_RATIOS]
    if steps[-1]["type"] == "FitScale":
        scales = [{**steps[-1], "ratio_range": (ratio, ratio)} for ratio in TTA_RATIOS]
        steps = steps[:-1]
    flips = [{"type": "RandomFlip", "prob": prob} for prob in (0.0, 1.0)]
    return [*steps, {"type": "TestTimeAug", "transforms": [scales, flips, [MASK], [PACK]]}]


def pipelines(data: Description, recipe: Recipe) -> dict:
    load = data.loaders()[1]
    return {
        "train_pipeline": [*load, MASK, *recipe.train_steps, PACK],
        "test_pipeline": [*load, *recipe.test_steps, MASK, PACK],
        "tta_pipeline": tta_pipeline([*load, *recipe.test_steps]),
    }


def config_text(data: Description, recipe: Recipe, path: Path, stamp: str = "") -> str:
    sides, extras = data.sides(), data.reading.dataset_settings()
    names = {"mask_values": data.mask_values, "classes": data.classes, "palette": data.palette}
    note = (
        "# The data has no validation split, so these are held out. Images added later get "
        "a side too.\n"
    )
    return TEMPLATE.format(
        head=f"# {stamp}\n" * bool(stamp) + f'_base_ = "{base_reference(recipe.base)}"\n',
        classes=source_of(names),
        settings=source_of({"reasons": recipe.reasons, **recipe.settings}),
        pipelines=source_of(pipelines(data, recipe)),
        sides=note + source_of({"sides": sides}) if sides else "",
        root=path_literal(data.root, path),
        extras="".join(f"\n    {k}={literal(v)}," for k, v in extras.items())
        + "\n    sides=sides," * bool(sides),
        loader=", ".join(f"{key}={value}" for key, value in recipe.loader.items()),
        first=literal(data.loaders()[0]),
        most=f", most={recipe.validated}" if recipe.validated else "",
    )
