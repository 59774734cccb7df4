"""What a person sees: a few lines, and progress bars on a terminal or plain lines elsewhere."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO, TypeVar

from tqdm import tqdm

T = TypeVar("T")
_bars: list[tqdm] = []
_silenced = False


def _speaks() -> bool:
    return not _silenced and os.environ.get("RANK", "0") == "0"


@contextmanager
def silence(silent: bool = True) -> Iterator[None]:
    global _silenced
    before = _silenced
    _silenced = before or silent
    try:
        yield
    finally:
        _silenced = before


def printable(text: str) -> str:
    """Names come from files, so they may hold codes that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def show(text: str, stream: TextIO) -> None:
    text = printable(text)
    encoding = stream.encoding or "utf-8"
    try:
        tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), stream)
        stream.flush()
    except BrokenPipeError:  # nobody is reading, which is no reason to lose a run
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(*lines: str) -> None:
    if _speaks():
        show("\n".join(lines), sys.stdout)


def say_table(rows: Iterable[tuple[str, str]]) -> None:
    say(*(f"{name:<11}{text}" for name, text in rows))


def say_notes(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        say(f"Note: {note}")


def command(*words: object) -> str:
    return shlex.join(["mmseg-moe", *map(str, words)])


def some(items: Sequence, most: int = 3) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


class Progress:
    """A bar on a terminal. Elsewhere, a line for each tenth that takes a while, or each minute.

    Args:
        announce: Also give a line for the first step and the last, however quick they are.
    """

    def __init__(self, label: str, total: int, done: int = 0, announce: bool = False) -> None:
        self.label = label
        self.total = max(total, 1)
        self.done = done
        self.announce = announce
        self._first = self._shown = done
        self._start = self._shown_at = time.monotonic()
        self._bar = None
        if _speaks() and sys.stdout.isatty():
            self._bar = tqdm(desc=label, total=total, initial=done, leave=False, file=sys.stdout)
            _bars.append(self._bar)

    def advance(self, note: str = "") -> None:
        self.done += 1
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update()
            return
        now = time.monotonic()
        steps = self.done - self._first
        if steps == 1:  # the first step compiles and warms up
            self._start = now
        else:
            left = (now - self._start) * max(self.total - self.done, 0) / (steps - 1)
            note = f"{note}  {tqdm.format_interval(left)} left".strip()
        waited = now - self._shown_at
        did_a_tenth = self.done - self._shown >= self.total / 10
        is_announced = self.announce and (steps == 1 or self.done == self.total)
        if is_announced or waited > 60 or (did_a_tenth and waited > 10):
            self._shown = self.done
            self._shown_at = now
            say(f"{self.label} [{self.done:>{len(str(self.total))}}/{self.total}]  {note}".strip())

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def close_bars() -> None:
    while _bars:
        _bars.pop().close()


def track(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    progress = Progress(label, total)
    try:
        for item in items:
            yield item
            progress.advance()
    finally:
        progress.close()
