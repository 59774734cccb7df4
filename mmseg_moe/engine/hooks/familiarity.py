"""Storing, with a trained model, what its training images were like."""

from collections import Counter

import numpy as np
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.checkpoint.locate import chosen_checkpoint
from mmseg_moe.checkpoint.stored_config import inference_config
from mmseg_moe.datasets.analysis.groups import deal_folds, find_groups
from mmseg_moe.datasets.io.places import place_of
from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.evaluation.score import Score
from mmseg_moe.evaluation.selection import index_of, samples_of

from ..run_state import read_once, unwrap_model, using_weights
from .checkpoint import save_content

REFERENCE_IMAGES = 16, 48  # a short run has time for fewer
ONE_SIZE_SHARE = 0.8  # tiles at a scene's edge are smaller


@HOOKS.register_module()
class FamiliarityHook(Hook):
    """After training, stores the limits past which ``predict`` flags an image as unfamiliar.

    Args:
        knows_scale: Whether the user has said that the images are tiles, or are photos.
    """

    priority = "LOW"  # after the router has its share

    def __init__(self, knows_scale: bool = False) -> None:
        self.knows_scale = knows_scale

    def after_train(self, runner: Runner) -> None:
        barrier()
        saved = chosen_checkpoint(runner.work_dir)
        if saved and is_main_process():
            with using_weights(runner, saved) as checkpoint:
                checkpoint.meta.update(self._measure(runner))
            if runner.cfg.get("grow_from") and "score_details" in checkpoint.meta:
                details = checkpoint.meta["score_details"]
                of_old_classes = Score.from_meta(runner.records.parent.meta).min_areas
                details["min_areas"] = {**(of_old_classes or {}), **(details["min_areas"] or {})}
            save_content(checkpoint.content, saved)
        barrier()

    def _measure(self, runner: Runner) -> dict:
        from mmseg_moe.inference.familiarity import Familiarity  # a head alone must not load it
        from mmseg_moe.inference.predictor import Predictor

        data = runner.train_dataloader.dataset
        config = inference_config(runner.cfg.to_dict())
        predictor = Predictor(unwrap_model(runner), config, data.metainfo)
        checked = read_once(runner, data)
        count = int(np.clip(runner.max_iters // 10, *REFERENCE_IMAGES))
        samples = evenly_spaced(samples_of(checked), count)
        if not (samples and predictor.input):
            return {}
        index = index_of(checked)
        folds = deal_folds(samples, find_groups(samples, index.group_names if index else {}), 0, {})
        keeps_scale = not any(rule.area for rule in predictor.input.sizings)
        places = filter(None, map(place_of, folds if keeps_scale else ()))
        pixel_sizes = sorted(filter(None, (place.pixel_size for place in places)))
        sizes = sorted((stats.size for stats in samples), key=np.prod)
        has_one_size = max(Counter(sizes).values()) >= ONE_SIZE_SHARE * len(sizes)
        known = Familiarity.fit(
            [predictor.look_at(predictor.prepare(path)) for path in folds],
            list(folds.values()),
            size=sizes[len(sizes) // 2],
            pixel_sizes=pixel_sizes[:1] + pixel_sizes[-1:],
            may_be_either=has_one_size and not (self.knows_scale or pixel_sizes),
        )
        if not runner.cfg.get("grow_from"):
            return known.to_meta()
        # Limits from the new classes' images alone would flag the old ones'.
        before = Familiarity.from_meta(runner.records.parent.meta)
        return before.with_images_of(known).to_meta() if before else {}
