"""Baseline against mixture on drawn scenes, with nothing to download."""

from pathlib import Path

from prettytable import PrettyTable

from ..datasets.drawn_scenes import CLASSES, PALETTE, write_scenes
from .configs import dataset_configs, load_config
from .predict import predict_files
from .predictor import load_model
from .runs import test, train

HEADS = {
    "baseline": {"gate": None, "loss_decode": [{"type": "UpsampleCrossEntropyLoss"}]},
    "mixture": {},
}


def run_demo(work_dir: str | Path, max_iters: int | None = None) -> dict[str, dict]:
    """Return each model's metrics. Running it again picks up where it stopped."""
    folder = Path(work_dir)
    scenes = folder / "drawn_scenes"
    write_scenes(scenes, {"train": 400, "val": 40})
    results = {}
    for name, head in HEADS.items():
        print(f"\nTraining the {name} in two stages", flush=True)
        options = {f"model.decode_head.{key}": value for key, value in head.items()}
        cfg = load_config(
            "_base_/demo.py",
            data_root=scenes,
            max_iters=max_iters,
            work_dir=folder / name,
            options={**options, "resume": True, "model.decode_head.num_classes": len(CLASSES)},
        )
        for dataset in dataset_configs(cfg):
            dataset.metainfo = {"classes": CLASSES, "palette": PALETTE}
        train(cfg)
        results[name] = test(cfg, cfg.work_dir)
    samples = sorted((scenes / "images" / "val").iterdir())[:4]
    predict_files(load_model(folder / "mixture"), samples, folder / "pictures", explain=True)

    table = PrettyTable(["", *results["baseline"]], align="r", float_format=".2")
    table.add_rows([[name, *metrics.values()] for name, metrics in results.items()])
    print(f"\n{table}\nOne seed on toy data: this shows that it works, not which model is better.")
    print(f"See what the experts do: {folder / 'pictures' / 'explain' / samples[0].name}")
    return results
