from collections import deque
from pathlib import Path

from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from ..files import atomic_write


@HOOKS.register_module()
class AtomicCheckpointHook(CheckpointHook):
    """Deletes old checkpoints only once the new one is whole. ``SafeRunner`` does the writing."""

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.keep_ckpt_ids: deque = deque()
        if is_main_process():
            for leftover in Path(self.out_dir).glob(".*.partial"):
                leftover.unlink()

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        path = Path(self.out_dir, self.filename_tmpl.format(step))
        self.last_ckpt = str(path)
        runner.save_checkpoint(
            self.out_dir,
            path.name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta,
            by_epoch=self.by_epoch,
        )
        if is_main_process():
            with atomic_write(Path(runner.work_dir, "last_checkpoint")) as stream:
                stream.write(bytes(path))
            self._prune(step)

    def _prune(self, step: int) -> None:
        if self.max_keep_ckpts <= 0:
            return
        before, _, rest = self.filename_tmpl.partition("{")
        after = rest.partition("}")[2]
        saved = {}
        for path in Path(self.out_dir).glob(f"{before}*{after}"):
            number = path.name.removeprefix(before).removesuffix(after)
            if number.isdecimal() and int(number) <= step:
                saved[int(number)] = path
        for old in sorted(saved)[: -self.max_keep_ckpts]:
            saved[old].unlink()

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        # The parent deletes the previous best before it saves, so hide those paths from it.
        single = len(self.key_indicators) == 1 if self.save_best else None
        if single is None:
            return
        previous = {"": self.best_ckpt_path} if single else dict(self.best_ckpt_path_dict)  # type: ignore[has-type]
        self.best_ckpt_path, self.best_ckpt_path_dict = None, dict.fromkeys(previous)
        super()._save_best_checkpoint(runner, metrics)
        new = {"": self.best_ckpt_path} if single else self.best_ckpt_path_dict
        for key, old in previous.items():
            if new[key] and old and new[key] != old and is_main_process():
                Path(old).unlink(missing_ok=True)
        self.best_ckpt_path_dict = {key: new[key] or old for key, old in previous.items()}
        self.best_ckpt_path = self.best_ckpt_path_dict.get("")
