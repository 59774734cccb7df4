from collections.abc import Callable
from typing import Any, TypeVar

from mmengine.dist import broadcast_object_list, is_main_process

from mmseg_moe.utils.errors import InputError, find_cause

T = TypeVar("T")


def on_first_rank(job: Callable[[], T]) -> T:
    """Do a job once, and give every process its result or its refusal."""
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = job()
        except Exception as error:
            cause = find_cause(error)
            if not cause:
                raise
            outcome[1] = str(cause)
    broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise InputError(outcome[1])
    return outcome[0]
