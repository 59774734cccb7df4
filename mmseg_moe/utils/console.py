"""What a person sees: a few lines, and progress bars on a terminal or plain lines elsewhere."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO, TypeVar

T = TypeVar("T")
_bars: Any = None
_silenced = 0
_noted: set[tuple[str, ...]] = set()


def _speaks() -> bool:
    return not _silenced and os.environ.get("RANK", "0") == "0"


@contextmanager
def silence(silent: bool = True) -> Iterator[None]:
    global _silenced
    _silenced += silent
    try:
        yield
    finally:
        _silenced -= silent


def printable(text: str) -> str:
    """Names come from files, so they may hold codes that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def show(text: str, stream: TextIO) -> None:
    text = printable(text)
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # nobody is reading, which is no reason to lose a run
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(*lines: str) -> None:
    if _speaks():
        show("\n".join(lines), sys.stdout)


def say_table(rows: Iterable[tuple[str, str]]) -> None:
    say(*(f"{name:<11}{text}" for name, text in rows))


def say_notes(notes: Iterable[str]) -> None:
    """Each once in a command, though several of its parts read the same data, by other paths."""
    for note in notes:
        key = tuple(os.path.abspath(word) if os.sep in word else word for word in note.split())
        if key not in _noted:
            _noted.add(key)
            say(f"Note: {note}")


def forget_notes() -> None:
    _noted.clear()


def command(*words: object) -> str:
    return shlex.join(["mmseg-moe", *map(str, words)])


def some(items: Sequence, most: int = 3) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")


class Progress:
    """A bar on a terminal. Elsewhere, a line for each tenth that takes a while, or each minute.

    Args:
        announce: Also give a line for the first step and the last, however quick they are.
    """

    def __init__(self, label: str, total: int, done: int = 0, announce: bool = False) -> None:
        global _bars
        self.label, self.total, self.done, self.announce = label, max(total, 1), done, announce
        self._first = self._shown = done
        self._start = self._shown_at = time.monotonic()
        self._task = None
        if _speaks() and sys.stdout.isatty():
            from rich import progress

            if _bars is None:
                text = progress.TextColumn("{task.description}", markup=False)
                note = progress.TextColumn("{task.fields[note]}", markup=False)
                count = progress.MofNCompleteColumn()
                _bars = progress.Progress(text, progress.BarColumn(), count, note, transient=True)
                _bars.start()
            self._task = _bars.add_task(label, total=self.total, completed=done, note="")

    def advance(self, note: str = "") -> None:
        self.done += 1
        now = time.monotonic()
        left = (now - self._start) * max(self.total - self.done, 0) / (self.done - self._first)
        if self.done == self._first + 1:  # the first step compiles and warms up
            self._start = now
        else:
            note = f"{note}  {clock(left)} left".strip()
        if self._task is not None:
            _bars.update(self._task, completed=self.done, note=note)
            return
        waited, tenth = now - self._shown_at, self.done - self._shown >= self.total / 10
        edge = self.announce and self.done in (self._first + 1, self.total)
        if edge or waited > 60 or (tenth and waited > 10):
            self._shown, self._shown_at = self.done, now
            say(f"{self.label} [{self.done:>{len(str(self.total))}}/{self.total}]  {note}".strip())

    def close(self) -> None:
        if self._task is not None and _bars is not None and self._task in _bars.task_ids:
            _bars.remove_task(self._task)
            if not _bars.tasks:
                close_bars()
        self._task = None


def close_bars() -> None:
    global _bars
    if _bars is not None:
        _bars.stop()
        _bars = None


def track(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    progress = Progress(label, total)
    try:
        for item in items:
            yield item
            progress.advance()
    finally:
        progress.close()
