"""Files, configs, the console and errors."""

from .cache import cache_folder, cached_map, file_stamp, restoring_cache, text_digest
from .console import Progress, command, say, say_notes, say_table, show, some, track
from .errors import InputError, Stopped, building_from_config, find_cause, first_line
from .files import atomic_write, file_digest, locked, read_text
from .machine import available_cores, synchronize
from .outputs import Output, is_edited
