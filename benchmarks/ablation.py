"""`plus` without each of its parts in turn. The same command resumes."""

import statistics
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from mmengine import Config
from mmengine.registry import init_default_scope
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.train import init
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.models import ExplainableHead
from mmseg_moe.ops.bf16 import bf16_autocast

from .data_sets import data_folder
from .measure import seconds
from .record import Record, fill_in, markdown
from .runs import parser_with_folders, run_folder

SEEDS = (0, 1, 2)
STEPS = 500
COLUMNS = (("dinov2-small", "CamVid-20"), ("dinov2-small", "facades"), ("r18-fast", "CamVid-20"))
WHOLE = "`plus`"
NO_DECODER = "No decoder"
VARIANTS: dict[str, dict] = {
    WHOLE: {},
    "No gate": {"gate": None},
    "One expert": {"gate": None, "dilations": (2,), "image_expert": False},
    "No AHFA weights": {"adaptive": False},
    "Neither weight": {"gate": None, "adaptive": False},
    NO_DECODER: {},
}


def variant_config(planned: Path, variant: str) -> Config:
    """The plan of `train DATA`, with a short schedule and small crops."""
    cfg = load_config(planned, max_iters=STEPS)
    head = cfg.model.decode_head
    stored = cfg.train_cfg.type == "StoredFeatureLoop"
    head.update({"gate": "prediction", "adaptive": True} | VARIANTS[variant])
    if variant == NO_DECODER:
        head.update(type="MoESPHead", in_channels=head.in_channels[-1], in_index=-1)
        del head["skip_channels"], head["logit_scale"], head["adaptive"]
        cfg.model.backbone.update({"detail_channels": None, "join_blocks": True} if stored else {})
    if stored:
        cfg.train_cfg.update(views=None, crop=12)
    else:
        next(
            step for step in cfg.train_dataloader.dataset.pipeline if "window" in step
        ).window = 128
    cfg.train_cfg.val_interval = cfg.default_hooks.checkpoint.interval = STEPS
    cfg.val_dataloader.dataset.most = None
    cfg.default_hooks.update(report=None, gate_monitor=None)
    return cfg


def measure(planned: Path, variant: str, seed: int) -> dict:
    cfg = variant_config(planned, variant)
    cfg.update(work_dir=str(run_folder(planned.parent, variant, seed)), log_level="ERROR")
    cfg.randomness.seed = seed
    cfg.resume = True
    build_runner(cfg).train()
    return {"mIoU": read_checkpoint(cfg.work_dir).meta["scores"]["mIoU"]}


def step_times(planned: Path) -> dict:
    """The head's forward and backward pass, with its loss, on six crops of 224²."""
    labels = torch.zeros(6, 1, 224, 224, dtype=torch.int64)
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]

    def step(head: ExplainableHead, maps: list[Tensor]) -> None:
        with bf16_autocast("cpu"):
            losses = head.loss(maps, samples, None)
        losses["loss_ce"].backward()

    jobs: dict[str, Callable] = {}
    for name in VARIANTS:
        model = MODELS.build(variant_config(planned, name).model)
        with torch.no_grad(), bf16_autocast("cpu"):
            maps = model.extract_feat(torch.randn(6, 3, 224, 224))
        jobs[name] = partial(step, model.decode_head, maps)
    return seconds(jobs, "cpu", 20)


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", type=int, default=range(len(COLUMNS)), help="from 0")
    args = parser.parse_args()
    record = Record("ablation")
    warnings.filterwarnings("ignore", module="mmseg|mmengine")
    init_default_scope("mmseg")
    for backbone, name in (COLUMNS[at] for at in args.only):
        planned = run_folder(args.work_dir, "ablation", backbone, name) / "plan.py"
        if not planned.exists():
            data = data_folder(name, args.data_root, args.work_dir)
            init(data, planned, backbone=backbone)
        record.once(partial(step_times, planned), backbone=backbone, variant="seconds a step")
        for seed in SEEDS:
            for variant in VARIANTS:
                key = {"backbone": backbone, "data": name, "variant": variant, "seed": seed}
                record.once(partial(measure, planned, variant, seed), **key)

    def cell(backbone: str, name: str, variant: str) -> str:
        own, whole = (
            [row["mIoU"] for row in record.find(backbone=backbone, data=name, variant=key)]
            for key in (variant, WHOLE)
        )
        values = own if variant == WHOLE else [a - b for a, b in zip(own, whole, strict=False)]
        if len(values) < len(SEEDS):
            return ""
        sign = "" if variant == WHOLE else "+"
        return f"{statistics.mean(values):{sign}.1f} ± {statistics.stdev(values):.1f}"

    times = record.find(variant="seconds a step")
    header = ["Head", *(f"{backbone}, {name}" for backbone, name in COLUMNS)]
    header += [f"Head's time, {row['backbone']}" for row in times]
    rows = [
        [variant, *(cell(*column, variant) for column in COLUMNS)]
        + [f"{row[variant] / row[WHOLE]:.2f}" for row in times]
        for variant in VARIANTS
    ]
    fill_in("results.md", {"ablation": markdown(header, rows)})


if __name__ == "__main__":
    main()
