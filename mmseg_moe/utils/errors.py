"""The errors that a user sees as a message, with no traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

_MISNAMED = re.compile(
    r"is not in the .* registry|__init__\(\) (got an unexpected keyword|missing \d+ required)"
)


class InputError(ValueError):
    """A fault in what the user gave us. The command line prints it without a traceback."""


class Stopped(KeyboardInterrupt):
    """A signal ended a run. The message says how to go on."""

    def __init__(self, signal_number: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.signal = signal_number
        self.status = 128 + signal_number


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def building_from_config() -> Iterator[None]:
    """Report a type that nothing registers, or an argument that its class lacks or needs."""
    try:
        yield
    except (KeyError, TypeError) as error:
        if not _MISNAMED.search(str(error)):
            raise
        cause = error.args[0].split(". Please")[0]
        raise InputError(f"The config cannot be built: {cause}") from error


def find_cause(error: BaseException | None) -> BaseException | None:
    """The error to show a user, if any. mmengine wraps what constructors raise."""
    outermost = error
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__  # a crash while one is handled is a fault of ours
    return error or (outermost if isinstance(outermost, OSError) else None)
