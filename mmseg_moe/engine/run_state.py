"""What the runner and the hooks of one run share, and the work directory that holds it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from mmengine import Config
from mmengine.dist import master_only
from mmengine.model import BaseModel, BaseTTAModel, is_model_wrapper
from mmengine.runner import Runner

from mmseg_moe.checkpoint import TEST, Checkpoint, config_to_json, load
from mmseg_moe.checkpoint.locate import best_checkpoints, run_checkpoints
from mmseg_moe.datasets.analysis.check import CheckResult, check_data
from mmseg_moe.datasets.scene_dataset import inner_datasets
from mmseg_moe.evaluation.score import Score
from mmseg_moe.utils import InputError, Output, locked

from .process_group import on_first_rank
from .resume import ResumeState


@dataclass(frozen=True)
class ResolvedRun:
    """All that a run will do on this machine. ``plan.json`` holds it.

    Attributes:
        args: The command's, for checkpoints to keep. See ``RunArgs.stored``.
        changes: Each difference from the config as given, and from the run that is resumed.
        stages: Each stage's name and first iteration.
        start: The key of ``STARTS`` that names the starting weights, if any does.
        first_step: Where ``stage_two_from`` enters the schedule.
        total_batch: Over all processes.
    """

    cfg: Config
    args: dict
    changes: tuple[str, ...]
    device: str
    processes: int
    precision: str
    total_batch: int
    stages: tuple[tuple[str, int], ...]
    start: str | None
    first_step: int
    earlier: ResumeState | None

    def to_json(self, stamp: str, loop_notes: dict[str, str]) -> str:
        fields = {key: item for key, item in vars(self).items() if key not in ("cfg", "earlier")}
        fields.update(loop=loop_notes, resumed_from=self.earlier and self.earlier.path.name)
        config = json.loads(config_to_json(self.cfg))
        return json.dumps({"written_by": stamp, **fields, "config": config}, indent=1, default=str)


@dataclass
class RunState:
    """Our hooks work under any runner, so this is kept on the runner and not in its class.

    Attributes:
        plan: ``None`` under a runner other than ``SafeRunner``.
        checkpoint_meta: What every checkpoint keeps, beside the config.
        data_notes: What a reader of the scores should know of the data.
        loaded: The weights that the run started from.
        score: That of the weights that the run ends with, or that it tests.
        report: The page that it has written.
    """

    plan: ResolvedRun | None = None
    checkpoint_meta: dict = field(default_factory=dict)
    data_notes: list[str] = field(default_factory=list)
    loaded: Path | None = None
    score: Score | None = None
    report: Path | None = None
    checked: dict[object, list[CheckResult]] = field(default_factory=dict)

    @property
    def resumed_meta(self) -> dict:
        """That of the checkpoint that the run resumes, or else empty."""
        return self.plan.earlier.meta if self.plan and self.plan.earlier else {}


def state_of(runner: Runner) -> RunState:
    return vars(runner).setdefault("mmseg_moe_state", RunState())


def unwrap_model(runner: Runner) -> BaseModel:
    """Return the runner's model without its DDP and TTA wrappers."""
    model = runner.model
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


def read_once(runner: Runner, dataset: object) -> list[CheckResult]:
    """Return what ``check_data`` finds in a data set. Each is read once in a run."""
    checked = state_of(runner).checked
    members = list(inner_datasets(dataset))
    for member in members:
        if member not in checked:
            checked[member] = list(check_data(unwrap_model(runner), member))
    return [result for member in members for result in checked[member]]


@contextmanager
def using_weights(runner: Runner, path: Path) -> Iterator[Checkpoint]:
    """Within it, the run's model has these weights, and is in evaluation mode."""
    model = unwrap_model(runner)
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    was_training = model.training
    try:
        with torch.no_grad():
            yield load(model.eval(), path, TEST)
    finally:
        model.load_state_dict(before)
        model.train(was_training)


@contextmanager
def claim_work_dir(work_dir: str | Path, resume: bool) -> Iterator[None]:
    """Refuse a folder that a live run holds, or an earlier one that is not being resumed."""
    with ExitStack() as stack:

        def take() -> None:
            stack.enter_context(locked(work_dir))
            saved = run_checkpoints(work_dir)
            found = saved or best_checkpoints(work_dir)
            if found and not (resume and saved):
                advice = "It has no last checkpoint to resume:"
                if saved:
                    advice = "Add --resume to continue it, or"
                raise InputError(
                    f"{work_dir} holds an earlier run ({found[0].name}). "
                    f"{advice} choose another --work-dir."
                )

        on_first_rank(take)
        yield


@master_only
def store_plan(plan: ResolvedRun, loop_notes: dict[str, str]) -> None:
    """Write ``plan.json``, and the config with its bases filled in, as MMSeg does."""
    folder = Path(plan.cfg.work_dir)
    source = Path(plan.cfg.filename or "config.py")
    output = Output.beside(folder / "plan.json", "plan")
    output.write(plan.to_json(output.stamp, loop_notes))
    if not plan.cfg.filename or source.resolve().parent != folder.resolve():
        output = Output.beside(folder / f"{source.stem}.py", "config")
        output.write(f"# {output.stamp}\n{plan.cfg.pretty_text}")
