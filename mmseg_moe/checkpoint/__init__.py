"""Finding, reading, loading and writing weights, without ever running code from them."""

from .formats import FORMAT_VERSION, Checkpoint, plain_data, read_checkpoint, write_safetensors
from .loading import EXTEND, FINE_TUNE, GROW, RESUME, START, TEST, LoadPolicy, fitted_state, load
from .locate import locate_checkpoint, run_checkpoints
from .stored_config import config_to_json
