"""``train DATA`` on drawn scenes, with nothing to download."""

from pathlib import Path

from mmseg_moe.checkpoint import run_checkpoints
from mmseg_moe.datasets.synthetic import CLASSES, write_scenes
from mmseg_moe.engine.runner import SafeRunner
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.utils.files import Output

from .arguments import Flags
from .train import Wishes, train_data

MINUTES = 2.0


def run_demo(work_dir: str | Path, max_iters: int | None = None) -> tuple[SafeRunner, Path]:
    """Return the run, and a picture of its experts. Running it again picks up where it stopped."""
    folder = Path(work_dir)
    scenes = folder / "drawn_scenes"
    write_scenes(scenes, {"train": 400, "val": 40})
    if not (names := scenes / "classes.txt").exists():
        Output(names).write("\n".join(CLASSES))
    wishes, flags = Wishes(minutes=MINUTES, backbone="tiny"), Flags(max_iters=max_iters)
    runner = train_data(
        str(scenes), wishes, flags, str(folder), resume=bool(run_checkpoints(folder))
    )
    sample = min((scenes / "images" / "val").iterdir())
    load_model(folder).write_results([sample], folder / "pictures", explain=True)
    return runner, folder / "pictures" / "explain" / sample.name
