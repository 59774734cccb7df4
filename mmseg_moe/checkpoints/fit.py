"""Refusing weights that do not fit, where mmengine would only warn."""

from collections.abc import Collection, Mapping

from torch import Tensor, nn

from ..errors import InputError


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
