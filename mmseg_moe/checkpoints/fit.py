"""Refusing weights that do not fit, where mmengine would only warn."""

import inspect
from collections.abc import Collection, Mapping

from torch import Tensor, nn

from ..errors import InputError
from .stored_config import parse_stored

# A head computes something else when these change, though its weights still fit.
_SHAPELESS_SETTINGS = ("gate", "dilations", "align_corners")


def list_keys(keys: Collection[str], most: int = 12) -> str:
    rest = f" and {len(keys) - most} more" if len(keys) > most else ""
    return ", ".join(list(keys)[:most]) + rest


def require_fit(
    model: nn.Module, state: Mapping[str, Tensor], source: str, optional: Collection[str] = ()
) -> None:
    """Raise unless ``state`` has just the model's keys and shapes. It may lack ``optional``."""
    expected = model.state_dict()
    found = {key.removeprefix("module."): value for key, value in state.items()}
    faults = {
        "missing": [
            key
            for key in expected
            if key not in found and key not in optional and not key.endswith("num_batches_tracked")
        ],
        "unexpected": [key for key in found if key not in expected],
        "wrong shape": [
            f"{key} ({list(found[key].shape)}, not {list(tensor.shape)})"
            for key, tensor in expected.items()
            if key in found and found[key].shape != tensor.shape
        ],
    }
    lines = [f"  {fault}: {list_keys(keys)}" for fault, keys in faults.items() if keys]
    if lines:
        raise InputError("\n".join([f"{source} does not fit the model.", *lines]))


def require_same_head(model: nn.Module, model_cfg: Mapping, meta: Mapping, source: str) -> None:
    """Raise if one of our checkpoints was trained with other settings than the config's."""
    saved = parse_stored(meta.get("mmseg_moe_config", "{}")).get("model", {}).get("decode_head")
    current = model_cfg.get("module", model_cfg).get("decode_head")
    if not (isinstance(saved, dict) and isinstance(current, dict)):
        return
    parameters = inspect.signature(model.decode_head.__init__).parameters  # type: ignore[misc]
    for key in _SHAPELESS_SETTINGS:
        default = parameters[key].default if key in parameters else False
        values = (head.get(key, default) for head in (saved, current))
        then, now = (tuple(value) if isinstance(value, list) else value for value in values)
        if then != now:
            raise InputError(
                f"{source} was trained with decode_head.{key}={then!r}, and the config has {now!r}"
            )
