"""A work directory holds one run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mmengine.dist import master_only

from mmseg_moe.checkpoint.locate import best_checkpoints, run_checkpoints
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.files import locked
from mmseg_moe.utils.outputs import Output

from .process_group import on_first_rank
from .run_state import ResolvedRun


@contextmanager
def claim_work_dir(work_dir: str | Path, resume: bool) -> Iterator[None]:
    """Refuse a folder that a live run holds, or an earlier one that is not being resumed."""
    with ExitStack() as stack:

        def take() -> None:
            stack.enter_context(locked(work_dir))
            saved = run_checkpoints(work_dir)
            found = saved or best_checkpoints(work_dir)
            if found and not (resume and saved):
                advice = (
                    "Add --resume to continue it, or"
                    if saved
                    else "It has no last checkpoint to resume:"
                )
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
