"""``train DATA`` on drawn scenes, with nothing to download."""

from pathlib import Path

from mmseg_moe.checkpoint import run_checkpoints
from mmseg_moe.datasets.synthetic import CLASSES, write_scenes
from mmseg_moe.inference.load_model import load_model
from mmseg_moe.utils import Output

from .train import TrainResult, train

MINUTES = 2.0


def run_demo(work_dir: str | Path, max_iters: int | None = None) -> tuple[TrainResult, Path]:
    """Return the run, and a picture of its experts. Running it again picks up where it stopped."""
    folder = Path(work_dir)
    scenes = folder / "drawn_scenes"
    write_scenes(scenes, {"train": 400, "val": 40})
    names = scenes / "classes.txt"
    if not names.exists():
        Output(names).write("\n".join(CLASSES))
    resume = bool(run_checkpoints(folder))
    options: dict = {"minutes": MINUTES, "backbone": "tiny", "max_iters": max_iters}
    result = train(scenes, work_dir=folder, resume=resume, **options)
    sample = min((scenes / "images" / "val").iterdir())
    load_model(folder).write_results([sample], folder / "pictures", explain=True)
    return result, folder / "pictures" / "explain" / sample.name
