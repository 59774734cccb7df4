"""What a run's weights have seen, which decides what its validation or its test may score."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from mmengine.runner import EpochBasedTrainLoop, Runner

from mmseg_moe.checkpoint import Checkpoint, read_checkpoint
from mmseg_moe.checkpoint.formats import inherited_terms
from mmseg_moe.datasets.analysis.check import CheckResult
from mmseg_moe.datasets.analysis.groups import FOLDS
from mmseg_moe.datasets.provenance import Provenance, labellers, short_digests
from mmseg_moe.evaluation.selection import Selection, index_of, samples_of, select
from mmseg_moe.models import FoldExpertsHead

from .hooks.stages import read_end_of_stage_one
from .resolve import has_blind_experts, is_cross_validated
from .run_state import read_once, unwrap_model


def after_training(before: Provenance, train: Sequence[CheckResult], is_taught: bool) -> Provenance:
    """Add the training images, each with its fold, and what their labellers have seen."""
    index = index_of(train)
    record = before | Provenance.of_training(samples_of(train), index.folds if index else {})
    for labeller in set(labellers(samples_of(train)).values()):
        if labeller.is_complete or not is_taught:  # a teacher's own record is in `before`
            record |= labeller
    if index and index.folds:  # format 3 trained on predictions that came from the scored images
        predictions = [s for scan in index.scans for s in scan.samples if s.model_labelled]
        if any(not seen.look for stats in predictions for seen in before.with_pixels_of(stats)):
            record |= Provenance.of_training(index.scored, {}).as_parent()
    return record


class RunRecords:
    """The ``Provenance`` of one ``SafeRunner``'s weights, at each point of its run."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.cfg = runner.cfg
        self.plan = runner.plan

    @cached_property
    def parent(self) -> Checkpoint | None:
        """The weights that the run's first step starts from, unless they are the config's."""
        if self.plan.start == "stage_two_from":
            return read_end_of_stage_one(self.cfg.stage_two_from)
        return read_checkpoint(self.cfg[self.plan.start]) if self.plan.start else None

    @cached_property
    def teacher(self) -> Checkpoint | None:
        return read_checkpoint(self.cfg.taught_by) if self.cfg.get("taught_by") else None

    @cached_property
    def inherited(self) -> Provenance:
        record = Provenance()
        if self.parent:
            record |= Provenance.from_meta(self.parent.meta).as_parent()
        if self.teacher:
            record |= Provenance.from_meta(self.teacher.meta).as_parent().without_blind_folds()
        return record

    @cached_property
    def at_start(self) -> Provenance:
        """A resumed run is the same run, and no parent."""
        return Provenance.from_meta(self.plan.earlier.meta) if self.plan.earlier else self.inherited

    @cached_property
    def _train(self) -> list[CheckResult]:
        return read_once(self.runner, self.runner.train_dataloader.dataset)

    @cached_property
    def saved(self) -> Provenance:
        """That of the weights that the run saves."""
        record = after_training(self.at_start, self._train, bool(self.cfg.get("taught_by")))
        return record if has_blind_experts(self.cfg) else record.without_blind_folds()

    @cached_property
    def tested(self) -> Provenance:
        if self.cfg.get("load_from"):
            return Provenance.from_meta(read_checkpoint(self.cfg.load_from).meta)
        return Provenance.from_meta(getattr(self.runner.model, "meta", {}))  # see ExportedSegmentor

    def checkpoint_meta(self) -> dict:
        earlier = self.plan.earlier
        parents = [earlier.checkpoint] if earlier else filter(None, [self.parent, self.teacher])
        return {"inherited_terms": inherited_terms(list(parents)), **self.saved.to_meta()}

    def _note_validation(self, val: Sequence[CheckResult]) -> None:
        """Record the images that are held out, and whether their score picks a checkpoint."""
        loop = self.runner.train_loop
        length = loop.max_epochs if isinstance(loop, EpochBasedTrainLoop) else loop.max_iters
        saving = self.cfg.default_hooks.get("checkpoint")
        has_a_choice = saving and saving.get("save_best", "auto")
        has_a_choice = has_a_choice and (loop.val_interval < length or self.plan.earlier)
        index = index_of(val)
        held_out = samples_of(val) + (index.scored + index.splits["test"] if index else [])
        self.saved = replace(self.saved, held_out=short_digests(held_out))
        if has_a_choice and not (index and index.folds):  # in folds, the last checkpoint is kept
            self.saved |= Provenance(chosen_by=short_digests(samples_of(val)))

    def select_for_validation(self, val: Sequence[CheckResult], most: int | None) -> Selection:
        self._note_validation(val)
        record = self.saved
        blind_parts = FOLDS if has_blind_experts(self.cfg) else 0
        if is_cross_validated(self.cfg):  # its runs start from the parents, after a resume too
            parents = self.inherited.without_blind_folds()
            record = after_training(parents, self._train, bool(self.teacher))
            blind_parts = self.cfg.val_cfg.get("runs", FOLDS)
        is_extension = bool(self.cfg.get("grow_from"))
        return select(val, record, self._train, blind_parts, most, trusts_labels=is_extension)

    def select_for_test(self, test: Sequence[CheckResult], most: int | None) -> Selection:
        head = getattr(unwrap_model(self.runner), "decode_head", None)
        is_tta = "module" in self.cfg.model
        blind_parts = FOLDS if isinstance(head, FoldExpertsHead) and not is_tta else 0
        is_extension = bool(self.cfg.get("grow_from"))
        return select(test, self.tested, [], blind_parts, most, trusts_labels=is_extension)
