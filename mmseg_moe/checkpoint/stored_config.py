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

from mmseg_moe.utils import InputError
from mmseg_moe.utils.config import dataset_configs, find_typed_dicts

from .formats import Checkpoint, plain_data

_TUPLE = "__tuple__"
# Each makes some registered type read a file, import a module or evaluate a string.
_UNSAFE_KEYS = ("_scope_", "backend_args", "file_client_args", "superclasses")
_UNSAFE_TYPES = ("Albu", "TorchVisionWrapper", "CLIPTextEncoder", "VPD")
_REGISTRIES = (registry.MODELS, registry.TRANSFORMS)
_INSTALLED = ("mmseg_moe", "mmseg", "mmcv", "mmengine", "torch")
_TRAINING_KEYS = ("init_cfg", "pretrained", "source", "loss_decode", "sampler", "batch_augments")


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
    plain = _tag_tuples(plain_data(content))
    return json.dumps(plain, default=lambda item: getattr(item, "__name__", repr(item)))


def _without_training_keys(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {k: _without_training_keys(v) for k, v in value.items() if k not in _TRAINING_KEYS}
        if kept.get("type") == "TIMMBackbone":  # by default it would download weights
            kept.update(pretrained=False, checkpoint_path="")
        return kept
    if isinstance(value, list | tuple):
        return type(value)(_without_training_keys(item) for item in value)
    return value


def _items_within(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every value at any depth, with the nearest key above it, less the names of classes."""
    yield key, value
    if isinstance(value, dict):
        kind = value.get("type")
        owner = registry.MODELS.module_dict.get(kind) if isinstance(kind, str) else None
        for inner_key, item in value.items():
            if inner_key not in getattr(owner, "NAME_ARGUMENTS", ()) or isinstance(item, str):
                yield from _items_within(item, inner_key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _items_within(item, key)


def _vet(section: Any, known: Registry, source: str) -> None:
    known.import_from_location()
    names = {*known.module_dict, *known.parent.module_dict}.difference(_UNSAFE_TYPES)
    for key, value in _items_within(section):
        # Any argument may be opened, unpickled or imported: MMSeg's class_weight is, for one.
        outside = r"[/:\\]" if key == "model_name" else r"[./:\\]"
        points_outside = isinstance(value, str) and re.search(outside, value)
        builds = key in ("type", "resize_type")
        unknown = builds and not (isinstance(value, str) and value in names)
        if points_outside or unknown or (key in _UNSAFE_KEYS and value):
            raise InputError(
                f"{source} sets {key} to {value!r}, which a checkpoint may not. "
                "If the model is your own, pass its config file with --config."
            )


def inference_config(content: dict) -> dict:
    """The model and the test pipeline of a config, less all that only training uses."""
    model = content["model"]
    model = dict(model.get("module", model))  # inside a wrapper for test-time augmentation
    if content.get("data_preprocessor"):
        model.setdefault("data_preprocessor", content["data_preprocessor"])
    model.pop("frozen_backbone", None)
    pipelines = [data.get("pipeline") for data in dataset_configs(content, ("test", "val"))]
    pipeline = next(filter(None, pipelines), content.get("test_pipeline") or [])
    return _without_training_keys({"model": model, "test_pipeline": pipeline})


def config_from_json(text: str) -> dict:
    """The whole config, to compare settings with. It is not fit to build from."""
    return json.loads(text, object_hook=lambda d: tuple(d[_TUPLE]) if _TUPLE in d else d)


def stored_config(checkpoint: Checkpoint) -> dict:
    """Empty for a checkpoint that is not ours."""
    return config_from_json(checkpoint.meta.get("mmseg_moe_config", "{}"))


def safe_inference_config(config: dict, source: str) -> dict:
    """A stored config's ``model`` and ``test_pipeline``. Nothing else in it is ever built."""
    parts = inference_config(config)
    _vet(parts["model"], registry.MODELS, source)
    _vet(parts["test_pipeline"], registry.TRANSFORMS, source)
    return parts


def own_modules(parts: dict) -> list[str]:
    """Return the user's modules that register the types of an ``inference_config``."""
    names = [part["type"] for part in find_typed_dicts(parts)]
    kinds = (known.module_dict.get(name) for name in names for known in _REGISTRIES)
    modules = {kind.__module__ for kind in kinds if kind}
    return sorted(name for name in modules if name.split(".")[0] not in _INSTALLED)
