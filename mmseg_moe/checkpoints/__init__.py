"""Finding, reading and writing weights, without ever running code from them."""

from .fit import require_fit, require_same_head
from .formats import FORMAT_VERSION, plain_data, read_checkpoint, write_safetensors
from .locate import latest_checkpoint, locate_checkpoint
from .stored_config import config_from_json, config_to_json

__all__ = [
    "FORMAT_VERSION",
    "config_from_json",
    "config_to_json",
    "latest_checkpoint",
    "locate_checkpoint",
    "plain_data",
    "read_checkpoint",
    "require_fit",
    "require_same_head",
    "write_safetensors",
]
