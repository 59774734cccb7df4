"""`plus` without each of its parts in turn, and with expert terms. The same command resumes."""

from pathlib import Path
from typing import NamedTuple

from mmengine import Config

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.train import init

from .data_sets import data_folder
from .record import Record, markdown
from .runs import parser_with_folders, run_folder
from .variants import compare_once, gain_cell, score_cell

WHOLE = "`plus`"
NO_DECODER = "No decoder"
EXPERT_TERMS = "With expert terms"
PARTS: dict[str, dict] = {
    WHOLE: {},
    "No gate": {"gate": None},
    "One expert": {"gate": None, "dilations": (2,), "image_expert": False},
    "No AHFA weights": {"adaptive": False},
    "Neither weight": {"gate": None, "adaptive": False},
    NO_DECODER: {},
}


class Study(NamedTuple):
    """One table. Each column is a backbone and a data set."""

    variants: list[str]
    columns: list[tuple[str, str]]
    steps: int
    seeds: int


SMALL = "dinov2-small"
STUDIES = {
    "ablation": Study(
        list(PARTS), [(SMALL, "CamVid-20"), (SMALL, "facades"), ("r18-fast", "CamVid-20")], 500, 3
    ),
    "expert_terms": Study(
        [WHOLE, EXPERT_TERMS],
        [(SMALL, name) for name in ("CamVid-20", "facades", "potholes")],
        300,
        2,
    ),
}


def variant_config(planned: Path, variant: str, steps: int) -> Config:
    """The plan of `train DATA`, with a short schedule and small crops."""
    cfg = load_config(planned, max_iters=steps)
    head = cfg.model.decode_head
    stored = cfg.train_cfg.type == "StoredFeatureLoop"
    head.update({"gate": "prediction", "adaptive": True} | PARTS.get(variant, {}))
    if variant == NO_DECODER:
        head.update(type="MoESPHead", in_channels=head.in_channels[-1], in_index=-1)
        del head["skip_channels"], head["logit_scale"], head["adaptive"]
        cfg.model.backbone.update({"detail_channels": None, "join_blocks": True} if stored else {})
    if variant == EXPERT_TERMS:
        main = head.loss_decode[0]
        head.loss_decode = [main, {**main, "type": "MixtureOfExpertsLoss", "loss_weight": 0.3}]
    if stored:
        cfg.train_cfg.update(views=None, crop=12)
    else:
        next(
            step for step in cfg.train_dataloader.dataset.pipeline if "window" in step
        ).window = 128
    cfg.train_cfg.val_interval = cfg.default_hooks.checkpoint.interval = steps
    cfg.val_dataloader.dataset.most = None
    return cfg


def use_plain_views(cfg: Config) -> None:
    """All seeds then share their stored features."""
    load, *resizing, mask, pack = cfg.test_pipeline
    cfg.train_cfg.first_pipeline = [load, mask, *resizing, pack]
    cfg.train_dataloader.batch_size = 4


def main() -> None:
    args = parser_with_folders(__doc__).parse_args()
    for table, (variants, columns, steps, seeds) in STUDIES.items():
        record = Record(table)
        cells = []
        for backbone, name in columns:
            folder = run_folder(args.work_dir, table, backbone, name)
            if not record.find(backbone=backbone, data=name):
                planned = folder / "plan.py"
                if not planned.exists():
                    init(
                        data_folder(name, args.data_root, args.work_dir), planned, backbone=backbone
                    )
                configs = {variant: variant_config(planned, variant, steps) for variant in variants}
                if EXPERT_TERMS in configs:
                    for cfg in configs.values():
                        use_plain_views(cfg)
                compare_once(record, configs, folder, seeds, backbone=backbone, data=name)
            whole, *others = (
                record.find(backbone=backbone, data=name, variant=v)[0] for v in variants
            )
            cells.append([score_cell(whole), *(gain_cell(row, whole) for row in others)])
        header = ["Head", *(f"{backbone}, {name}" for backbone, name in columns)]
        rows = [list(row) for row in zip(variants, *cells, strict=True)]
        print(markdown(header, rows))


if __name__ == "__main__":
    main()
