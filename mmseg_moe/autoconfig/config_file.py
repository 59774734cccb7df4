"""A built config as a file that a person can read and edit."""

import os
from pathlib import Path
from typing import Any

from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.utils.config import Expression, literal, source_of
from mmseg_moe.utils.outputs import Output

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
