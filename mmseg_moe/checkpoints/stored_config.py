"""A config as JSON inside a checkpoint.

mmengine executes Python configs, and resolves an unknown ``type`` to any importable object. A
checkpoint may come from a stranger, so only vetted parts of its config are ever built.
"""

import json
import re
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


def _items_within(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every value at any depth, with the nearest key above it."""
    yield key, value
    if isinstance(value, dict):
        for inner_key, item in value.items():
            yield from _items_within(item, inner_key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _items_within(item, key)


def _vet(section: Any, known: Registry, source: str) -> None:
    known.import_from_location()
    names = {*known.module_dict, *known.parent.module_dict}.difference(_UNSAFE_TYPES)
    for key, value in _items_within(section):
        # Any argument may be opened, unpickled or imported: MMSeg's class_weight is, for one.
        points_outside = isinstance(value, str) and re.search(r"[./:\\]", value)
        builds = key in ("type", "resize_type")
        unknown = builds and not (isinstance(value, str) and value in names)
        if points_outside or unknown or (key in _UNSAFE_KEYS and value):
            raise InputError(
                f"{source} sets {key} to {value!r}, which a checkpoint may not. "
                "If the model is your own, pass its config file with --config."
            )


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


def parse_stored(text: str) -> dict:
    """The whole config, to compare settings with. It is not fit to build from."""
    return json.loads(text, object_hook=lambda d: tuple(d[_TUPLE]) if _TUPLE in d else d)


def config_from_json(text: str, source: str) -> dict:
    """Return the vetted ``model`` and ``test_pipeline``. Nothing else in the config is built."""
    parts = inference_parts(parse_stored(text))
    model = dict(parts["model"])
    if model.get("type") == "MediatedClassifier":  # its class names are free text
        model.pop("classes", None)
        if isinstance(model.get("superclasses"), dict):
            del model["superclasses"]
        else:
            raise InputError(f"{source} names a hierarchy file, which a checkpoint may not")
    _vet(model, registry.MODELS, source)
    _vet(parts["test_pipeline"], registry.TRANSFORMS, source)
    return parts
