from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError


class DataProblem(InputError):
    """What is wrong with one file, and what to do about it."""

    def __init__(self, file: str | Path, cause: str, remedy: str) -> None:
        super().__init__(str(file), cause, remedy)

    def __str__(self) -> str:
        return "{}: {}. {}.".format(*self.args)


def refuse(problems: Sequence[DataProblem], most: int = 20) -> None:
    if problems:
        lines = [f"The data has {len(problems)} problem(s):", *map("  {}".format, problems[:most])]
        if len(problems) > most:
            lines.append("  ... `mmseg-moe check CONFIG` lists them all.")
        raise InputError("\n".join(lines))
