"""The settings under which the same weights would compute something else."""

import inspect
import re
from typing import Any

from mmseg.registry import MODELS

from mmseg_moe.utils.config import differences

# These act only in training, are chosen at test time, or show in the weights' shapes anyway.
_FREE = re.compile(
    r"auxiliary_head|t(rain|est)_cfg|size|size_divisor|(seg_)?pad_val|non_blocking|ignore_index"
    r"|.*drop.*|frozen.*|tuned_blocks|norm_eval|with_cp|zero_init_residual|requires_grad|momentum"
    r"|inplace|channels_last|keep_logits|(mediation_)?threshold|mediator_weight|_scope_|_delete_"
    r"|.*channels|num_classes|classes|superclasses|groups|convert_weights|pretrained"
)
_SAME_TYPE = {"LeanEncoderDecoder": "EncoderDecoder", "SyncBN": "BN", "BN2d": "BN"}
# Steps of a test pipeline that change no pixel's value, or only the image's size.
_FREE_STEPS = re.compile("Load.*|.*Resize.*|FitScale|Pad|.*Crop|Pack.*|.*Flip|TestTimeAug")


def _defaults(name: Any) -> dict:
    kind = MODELS.module_dict.get(name) or MODELS.parent.module_dict.get(name)
    found: dict = {}
    for owner in getattr(kind, "__mro__", ()):
        if not owner.__module__.startswith(("torch.", "builtins")):
            for key, parameter in inspect.signature(owner.__init__).parameters.items():
                if parameter.default is not parameter.empty:
                    found.setdefault(key, parameter.default)
    return found


def _spelt_out(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_spelt_out(item) for item in value]
    if not isinstance(value, dict):
        return value
    name: Any = getattr(value.get("type"), "__name__", value.get("type"))
    name = _SAME_TYPE.get(name, name)
    full = {**_defaults(name), **value, "type": name}
    for key in ("init_cfg", "loss_decode", "sampler", "batch_augments", "source"):
        full.pop(key, None)
    return {key: _spelt_out(item) for key, item in full.items() if not _FREE.fullmatch(str(key))}


def _deciding(parts: dict) -> dict:
    steps = [s for s in parts["test_pipeline"] if not _FREE_STEPS.fullmatch(str(s["type"]))]
    return {"model": _spelt_out(parts["model"]), "test_pipeline": steps or None}


def changed_settings(trained: dict, current: dict) -> list[str]:
    """Compare two results of ``inference_config``."""
    changes = differences(_deciding(trained), _deciding(current))
    if not (trained["test_pipeline"] and current["test_pipeline"]):
        changes = {key: pair for key, pair in changes.items() if key.startswith("model")}
    return [f"{key}={old!r}, and the config has {new!r}" for key, (old, new) in changes.items()]
