"""Changing the length of a config's whole schedule."""

from mmengine import Config

from mmseg_moe.utils.config import as_list
from mmseg_moe.utils.errors import InputError


def scale_schedule(cfg: Config, max_iters: int) -> None:
    """Stretch all that is counted in iterations. Our stages are fractions, and follow."""
    if max_iters < 1:
        raise InputError(f"--max-iters must be 1 or more, got {max_iters}")
    if "max_iters" not in (cfg.get("train_cfg") or {}):
        raise InputError("--max-iters needs a config that counts iterations, not epochs")
    ratio = max_iters / cfg.train_cfg.max_iters

    def scale(section: dict | None, *keys: str, minimum: int = 1) -> None:
        for key in keys:
            if section and (section.get(key) or 0) > 0:
                section[key] = max(minimum, round(section[key] * ratio))

    scale(cfg.train_cfg, "max_iters", "val_interval", "val_begin")
    hooks = cfg.get("default_hooks") or {}
    scale(hooks.get("checkpoint"), "interval")
    if hooks.get("logger"):
        hooks["logger"].interval = min(hooks["logger"].get("interval", 10), -(-max_iters // 10))
    for scheduler in as_list(cfg.get("param_scheduler")):
        # A warm-up of one step would stay at its starting rate for good.
        scale(scheduler, "begin", minimum=2)
        scale(scheduler, "end", minimum=scheduler.get("begin", 0) + 2)
        scale(scheduler, "T_max", "step_size", "total_steps")
        for key in {"milestones", "periods"}.intersection(scheduler):
            scheduler[key] = [max(1, round(step * ratio)) for step in scheduler[key]]
