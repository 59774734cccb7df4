"""What the hooks of one run share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mmengine.runner import Runner

if TYPE_CHECKING:
    from .resolve import Plan


@dataclass
class RunState:
    """Our hooks work under any runner, so this is kept on the runner and not in its class.

    Attributes:
        plan: ``None`` under a runner other than ``SafeRunner``.
        checkpoint_meta: What every checkpoint keeps, beside the config.
        data_notes: What a reader of the scores should know of the data.
        val_digest: It changes whenever a validation image or its labels do.
        loaded: The weights that the run started from.
        report: The page that it has written.
    """

    plan: "Plan | None" = None
    checkpoint_meta: dict = field(default_factory=dict)
    data_notes: list[str] = field(default_factory=list)
    val_digest: str = ""
    loaded: Path | None = None
    report: Path | None = None

    @property
    def resumed_meta(self) -> dict:
        """That of the checkpoint that the run resumes, or else empty."""
        return self.plan.earlier.meta if self.plan and self.plan.earlier else {}


def state_of(runner: Runner) -> RunState:
    return vars(runner).setdefault("mmseg_moe_state", RunState())
