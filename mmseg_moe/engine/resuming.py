"""Resuming a run with another length, without going back to a stage that it has left."""

from collections.abc import Iterator

from mmengine import Config
from mmengine.logging import print_log

from ..checkpoints.stored_config import parse_stored
from .stages import switch_iteration


def _staged_parts(cfg: Config | dict) -> Iterator[dict]:
    schedulers = cfg.get("param_scheduler") or []
    schedulers = [schedulers] if isinstance(schedulers, dict) else schedulers
    return (part for part in (*schedulers, *(cfg.get("custom_hooks") or ())) if "switch_at" in part)


def _fractions(part: dict) -> list[float]:
    at = part["switch_at"]
    return list(at) if isinstance(at, list | tuple) else [at]


def keep_past_switches(cfg: Config, meta: dict) -> None:
    """Pin the switches that the saved run has passed. The others move with the new length."""
    saved = parse_stored(meta.get("mmseg_moe_config", "{}"))
    before, now = ((c.get("train_cfg") or {}).get("max_iters") for c in (saved, cfg))
    if not (before and now):
        return
    if before != now:
        print_log(f"The saved run was to last {before} iterations, and will now last {now}")

    def moved(old: float, new: float) -> float:
        switch, done = switch_iteration(old, before), meta["iter"]
        return min(1, switch / now if switch < done else max(new, done / now))

    earlier = {part["type"]: _fractions(part) for part in _staged_parts(saved)}
    for part in _staged_parts(cfg):
        if len(old := earlier.get(part["type"], ())) == len(new := _fractions(part)):
            fractions = list(map(moved, old, new))
            several = isinstance(part["switch_at"], list | tuple)
            part["switch_at"] = fractions if several else fractions[0]
