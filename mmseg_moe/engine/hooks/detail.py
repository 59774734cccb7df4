"""Finding how little of each image a trained model needs to look at closely."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.checkpoint.loading import STORED_SHARE
from mmseg_moe.checkpoint.locate import chosen_checkpoint
from mmseg_moe.checkpoint.stored_config import inference_config
from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.evaluation.score import Score
from mmseg_moe.utils import say

from ..process_group import on_first_rank
from ..run_state import state_of, unwrap_model, using_weights
from ..scoring import validate_without_hooks
from .checkpoint import save_content

SHARES = (0.5, 0.35, 0.2, 0.1, 0.0)
MAX_COST = 0.5  # points of the headline
MIN_IMAGES = 5
SEARCHED_IMAGES = 48
TIMED_IMAGES = 3


def cost(full: Score, routed: Score) -> float:
    """Return the points of the headline that routing loses."""
    return full.figures[str(full.headline)] - routed.figures[str(full.headline)]


def is_as_good(full: Score, routed: Score) -> bool:
    """Whether routing costs under half a point, and harms no class beyond its noise."""
    before, after = ({n: row["IoU"] or 0 for n, row in s.classes.items()} for s in (full, routed))
    losses = {name: before[name] - after[name] for name in before}
    harms = any(losses[name] > max(noise, 1) for name, noise in full.class_noise().items())
    return cost(full, routed) < MAX_COST and not harms


@HOOKS.register_module()
class DetailSearchHook(Hook):
    """After training, finds the router's share, times prediction, and stores both with the model.

    It takes the smallest share at which the images that may be scored lose under half a point, and
    no class loses more than its noise. The run's score is then that of the routed model.

    Args:
        shares: Those to try, from the largest. A router that is given its share keeps it.
        fps: Lower the share further, whatever that costs, until prediction is this fast.
    """

    priority = "BELOW_NORMAL"  # before the report

    def __init__(self, shares: Sequence[float] = SHARES, fps: float | None = None) -> None:
        self.shares = sorted(shares, reverse=True)
        self.fps = fps

    def before_train(self, runner: Runner) -> None:
        from mmseg_moe.inference.predictor import Predictor  # importing a head must not load it

        model = unwrap_model(runner)
        data = runner.train_dataloader.dataset
        self.predictor = Predictor(model, inference_config(runner.cfg.to_dict()), data.metainfo)
        self.images = [data.get_data_info(n)["img_path"] for n in range(len(data))]
        self.router = getattr(model, "router", None)
        if not (self.router and self.router.given_share is None and model.can_route):
            self.shares = []
            self.router = None
        self._use(1.0)

    def _use(self, share: float) -> None:
        if self.router:
            self.router.given_share = share
            self.router.stored_share.fill_(share)

    def _seconds(self, share: float) -> float:
        """Time ``load_model(...)(path)``, after one call that warms it up."""

        def measure() -> float:
            times = []
            for image in [self.images[0], *evenly_spaced(self.images, TIMED_IMAGES)]:
                start = time.perf_counter()
                self.predictor(image)
                times.append(time.perf_counter() - start)
            return float(np.median(times[1:]))

        self._use(share)
        return on_first_rank(measure)

    def _score(self, runner: Runner, share: float, most: int | None = None) -> Score:
        self._use(share)
        return validate_without_hooks(runner, most)

    def _harmless_shares(self, runner: Runner, full: Score) -> list[float]:
        """Try each on some of the images, in the arithmetic of ``predict``."""
        verdicts = {}
        if full.count > SEARCHED_IMAGES:
            full = self._score(runner, 1.0, SEARCHED_IMAGES)
        for share in self.shares if full.headline else ():
            say(f"Trying a close look at {share:.0%} of each image")
            with self.predictor.arithmetic():
                verdicts[share] = is_as_good(full, self._score(runner, share, SEARCHED_IMAGES))
            if [*verdicts.values()][-2:] == [False, False]:  # on few images, one may be chance
                break
        return [share for share, is_good in verdicts.items() if is_good]

    def _search(self, runner: Runner, full: Score) -> float:
        """Return the smallest of those shares that is harmless on all images too."""
        can_judge = self.shares and full.headline and full.count >= MIN_IMAGES
        for share in reversed(self._harmless_shares(runner, full) if can_judge else []):
            if is_as_good(full, self._score(runner, share)):
                return share
        return 1.0

    def _score_with_all_cells(self, runner: Runner, step: int) -> Score:
        if not runner.val_loop:
            return Score.absent()
        latest = runner.val_loop.evaluator.score
        return latest if latest and step == runner.iter else self._score(runner, 1.0)

    def _choose(self, runner: Runner, full: Score) -> Score:
        """Set the share. Return its score, which is also the last that the evaluator has made."""
        evaluator = runner.val_loop and runner.val_loop.evaluator
        in_full = evaluator and evaluator.scored
        share = harmless = self._search(runner, full)
        full_seconds = self._seconds(1.0)
        seconds = self._seconds(share) if share < 1 else full_seconds
        for lower in self.shares:
            if lower < share and self._is_too_slow(seconds):
                seconds, share = min((seconds, share), (self._seconds(lower), lower))
        self._use(share)
        score = full
        if evaluator and share == 1:
            evaluator.score, evaluator.scored = full, in_full
        elif evaluator:
            score = evaluator.score if share == harmless else self._score(runner, share)
        points = cost(full, score) if full.headline else math.nan
        speed = self._describe(seconds, full_seconds, points)
        return replace(score, detail=self.predictor.detail, speed=speed)

    def after_train(self, runner: Runner) -> None:
        barrier()
        saved = chosen_checkpoint(runner.work_dir)
        if not saved:
            return
        with using_weights(runner, saved) as checkpoint:
            self._use(1.0)
            full = self._score_with_all_cells(runner, checkpoint.meta["iter"])
            score = state_of(runner).score = self._choose(runner, full)
        self._use(score.detail)
        checkpoint.meta.update(score.to_meta(), scored_with=None)
        if self.router:
            checkpoint.state[STORED_SHARE] = self.router.stored_share
        if is_main_process():
            save_content(checkpoint.content, saved)
        barrier()

    def _is_too_slow(self, seconds: float) -> bool:
        return self.fps is not None and seconds > 1 / self.fps

    def _describe(self, seconds: float, full_seconds: float, points: float) -> str:
        text = f"Predicting an image took {seconds:.2g} s: {1 / seconds:.3g} images a second."
        if self._is_too_slow(seconds):
            text += f" That is short of --fps {self.fps:g}, and the fastest that this model can do."
        if self.router and self.router.share < 1:
            text += (
                f" It looks closely at {self.router.share:.0%} of each image, which is "
                f"{full_seconds / seconds:.1f} times as fast as looking at all of it."
            )
            if math.isfinite(points):
                text += f" That changes the score by {-points:+.2f}, on the images that chose it."
        elif self.router:
            text += " It looks closely at all of each image, since no smaller share proved as good."
        return text
