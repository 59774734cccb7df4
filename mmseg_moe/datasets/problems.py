"""Faults in a user's files, and how they are shown."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmseg_moe.utils import InputError, first_line, some

MAX_KINDS = 12


class DataProblem(InputError):
    """What is wrong with one file, and what to do about it."""

    def __init__(self, file: str | Path, cause: str, remedy: str) -> None:
        super().__init__(str(file), cause, remedy)

    @property
    def path(self) -> str:
        return self.args[0]

    def __str__(self) -> str:
        return "{}: {}. {}.".format(*self.args)


class SampleProblems(Exception):
    """Its arguments are the ``DataProblem``s of one image and its label."""


@contextmanager
def reporting_unreadable(
    path: str | Path, errors: tuple[type[Exception], ...] = (OSError,)
) -> Iterator[None]:
    """Keep the block to a library's own call, so that no fault of ours is blamed on the file."""
    try:
        yield
    except DataProblem:
        raise
    except errors as error:
        cause = f"it cannot be read ({getattr(error, 'strerror', None) or first_line(error)})"
        raise DataProblem(path, cause, "Replace or remove it") from error


def grouped(problems: Sequence[DataProblem]) -> list[str]:
    """One screen: the first of each kind in full, and the names of the others."""
    kinds: dict[tuple, list[DataProblem]] = {}
    for problem in {problem.args: problem for problem in problems}.values():
        _, cause, remedy = problem.args
        wording = re.sub(r"\(.*\)|'.*'|\S*[/\\\d]\S*", "", cause).split()
        kinds.setdefault((*wording, remedy), []).append(problem)
    lines = []
    for first, *others in list(kinds.values())[:MAX_KINDS]:
        lines.append(f"  {first}")
        if others:
            names = list(dict.fromkeys(Path(other.args[0]).name for other in others))
            lines.append(f"    and {len(others)} more like it: {some(names, 4)}")
    if len(kinds) > MAX_KINDS:
        lines.append(f"  and {len(kinds) - MAX_KINDS} more kinds. `check --all` lists them all.")
    return lines


def raise_problems(problems: Sequence[DataProblem]) -> None:
    if problems:
        count = len({problem.args for problem in problems})
        raise InputError("\n".join([f"The data has {count} problem(s):", *grouped(problems)]))


def note_about(items: Sequence, what: str) -> list[str]:
    """A note that counts ``items`` and names the first few, if there are any."""
    return [f"{len(items)} {what}: {some(items)}"] if items else []
