import itertools
import re
import traceback

_MISNAMED = re.compile(r"is not in the .* registry|unexpected keyword|missing \d+ required")


class InputError(ValueError):
    """A fault in what the user gave us. The command line prints it without a traceback."""


class Stopped(KeyboardInterrupt):
    """A signal ended a run. The message says how to go on."""

    def __init__(self, signal_number: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.status = 128 + signal_number


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def _misnamed_setting(error: BaseException | None) -> InputError | None:
    """A config's type that nothing registers, or an argument that its class lacks or needs."""
    if not isinstance(error, KeyError | TypeError) or not _MISNAMED.search(str(error)):
        return None
    callers = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    after = itertools.dropwhile("__init__".__eq__, reversed(callers))
    if next(after, "") != "build_from_cfg":
        return None
    return InputError(f"The config cannot be built: {error.args[0].split('. Please')[0]}")


def find_cause(error: BaseException | None) -> BaseException | None:
    """The error to show a user, if any. mmengine wraps what constructors raise."""
    outermost = error
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__ or error.__context__
    return error or (outermost if isinstance(outermost, OSError) else _misnamed_setting(outermost))
