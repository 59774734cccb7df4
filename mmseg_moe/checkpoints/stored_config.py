"""A config as JSON inside a checkpoint.

mmengine executes Python configs, and resolves an unknown ``type`` to any importable object. A
checkpoint may come from a stranger, so only vetted parts of its config are ever built.
"""

import json
from collections.abc import Iterator
from typing import Any

from mmengine import Config, Registry
from mmseg import registry

from ..errors import InputError
from .formats import plain_data

_TUPLE = "__tuple__"
# Each makes some registered type read a file, import a module or evaluate a string.
_UNSAFE_KEYS = ("_scope_", "backend_args", "file_client_args")
_UNSAFE_TYPES = ("Albu", "TorchVisionWrapper", "TIMMBackbone", "CLIPTextEncoder", "VPD")
_TRAINING_ONLY_KEYS = ("init_cfg", "pretrained", "loss_decode", "sampler", "batch_augments")


def _tag_tuples(value: Any) -> Any:
    """MMSeg tells tuples from lists, and JSON does not."""
    if isinstance(value, dict):
        return {str(key): _tag_tuples(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_tag_tuples(item) for item in value]
        return {_TUPLE: items} if isinstance(value, tuple) else items
    return value


def config_to_json(config: Config | dict) -> str:
    content = config.to_dict() if isinstance(config, Config) else config
    return json.dumps(
        _tag_tuples(plain_data(content)), default=lambda item: getattr(item, "__name__", repr(item))
    )


def _without_training_keys(value: Any) -> Any:
    if isinstance(value, dict):
        kept = (key for key in value if key not in _TRAINING_ONLY_KEYS)
        return {key: _without_training_keys(value[key]) for key in kept}
    if isinstance(value, list | tuple):
        return type(value)(_without_training_keys(item) for item in value)
    return value


def _dicts_within(value: Any) -> Iterator[dict]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _dicts_within(item)


def _require_registered(section: Any, known: Registry, source: str) -> None:
    known.import_from_location()
    names = {*known.module_dict, *known.parent.module_dict}.difference(_UNSAFE_TYPES)
    for entry in _dicts_within(section):
        name = entry.get("type")
        if "type" in entry and not (isinstance(name, str) and name in names):
            raise InputError(
                f"{source} asks for the type {name!r}, which is not one that a checkpoint may "
                "build. If the model is your own, pass its config file with --config."
            )
        if key := next((key for key in _UNSAFE_KEYS if entry.get(key)), None):
            raise InputError(f"{source} sets {key!r}, which a checkpoint may not. Pass --config.")


def inference_parts(content: dict) -> dict:
    """The model and the test pipeline of a config, less all that only training uses."""
    dataset = (content.get("test_dataloader") or {}).get("dataset", {})
    while "pipeline" not in dataset and ("dataset" in dataset or "datasets" in dataset):
        dataset = dataset.get("dataset") or dataset["datasets"][0]
    model = dict(content["model"])
    if content.get("data_preprocessor"):
        model.setdefault("data_preprocessor", content["data_preprocessor"])
    model.pop("frozen_backbone", None)
    pipeline = dataset.get("pipeline") or content.get("test_pipeline")
    if not pipeline:
        raise InputError("The config has no test pipeline to prepare images with")
    return _without_training_keys({"model": model, "test_pipeline": pipeline})


def config_from_json(text: str, source: str) -> dict:
    """Return the vetted ``model`` and ``test_pipeline``. Nothing else in the config is used."""
    content = json.loads(text, object_hook=lambda d: tuple(d[_TUPLE]) if _TUPLE in d else d)
    parts = inference_parts(content)
    if isinstance(parts["model"].get("superclasses"), str):
        raise InputError(
            f"{source} names a hierarchy file, which a checkpoint may not. Pass --config."
        )
    _require_registered(parts["model"], registry.MODELS, source)
    _require_registered(parts["test_pipeline"], registry.TRANSFORMS, source)
    return parts
