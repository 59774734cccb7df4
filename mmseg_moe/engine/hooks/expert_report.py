"""What `test --experts` reports."""

from collections.abc import Sequence
from typing import Any

from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_moe.evaluation.expert_report import ExpertReport
from mmseg_moe.models import ExplainableHead
from mmseg_moe.models.segmentors.explain import explain_image
from mmseg_moe.utils.console import say
from mmseg_moe.utils.errors import InputError

from ..unwrap import unwrap_model


@HOOKS.register_module()
class ExpertReportHook(Hook):
    """Logs each expert's own mIoU and its mean weight by class, from one pass at one scale."""

    def before_test(self, runner: Runner) -> None:
        head = unwrap_model(runner).decode_head
        if not isinstance(head, ExplainableHead):
            raise InputError(f"{type(head).__name__} has no experts to report on")
        classes = runner.test_dataloader.dataset.metainfo["classes"]
        self.report = ExpertReport(list(classes), head.ignore_index, head.align_corners)
        self._seen = 0

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()
    ) -> None:
        for image, output in zip(data_batch["inputs"], outputs, strict=True):
            # Past the data set's end come the repeats that even out the ranks.
            if self._seen * runner.world_size + runner.rank < len(runner.test_dataloader.dataset):
                self.report.add(
                    explain_image(unwrap_model(runner), image), output.gt_sem_seg.data[0]
                )
            self._seen += 1

    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        for rank, other in enumerate(all_gather_object(self.report)):
            if rank != runner.rank:
                for table in ("counts", "weight_sums"):
                    for name, values in getattr(other, table).items():
                        getattr(self.report, table)[name] += values
        runner.logger.info(f"\n{self.report}")
        say(str(self.report))
