"""The first paper's claims on CamVid. The same command resumes."""

from pathlib import Path

from mmengine import Config

from mmseg_moe.apis.arguments import load_config

from .record import Record, markdown
from .runs import parser_with_folders, run_folder
from .variants import compare_once, gain_cell, score_cell

MOE = "moe_spnet/r18_camvid"
AHFA = "fcn_ahfa/r18_camvid"
FAST_GATE = "Gate at ten times the rate"
# Each family starts with its baseline. A model is a config, and the mode of its expert terms.
FAMILIES: list[dict[str, tuple[str, str | None]]] = [
    {
        "DeepLab-ASPP baseline": (f"{MOE}_baseline", None),
        "MoE-SPNet": (MOE, "independent"),
        "MoE-SPNet CF": (f"{MOE}_cf", "independent"),
        "MoE-SPNet EF": (f"{MOE}_ef", "independent"),
        "Gate, no expert terms": (MOE, None),
        "Gate, gated terms": (MOE, "gated"),
        "Gate, competitive terms": (MOE, "competitive"),
        "No gate, independent terms": (f"{MOE}_baseline", "independent"),
        FAST_GATE: (MOE, "independent"),
    },
    {"FCN baseline": (f"{AHFA}_baseline", None), "FCN-AHFA": (AHFA, None)},
]


def halve_frames(cfg: Config) -> None:
    """To 240×180, for a quarter of the arithmetic. Scores stay on the full-size labels."""
    for step in cfg.train_dataloader.dataset.pipeline:
        if step.type == "RandomChoice":
            for (resize,) in step.transforms:
                resize.scale_factor /= 2
        elif step.type == "RandomCrop":
            step.crop_size //= 2
    # 180 is no multiple of the strides, which would harm the heads without a decoder most.
    cfg.model.data_preprocessor.test_cfg = {"size_divisor": 16}
    for loader in (cfg.val_dataloader, cfg.test_dataloader):
        loader.dataset.pipeline.insert(1, {"type": "Resize", "scale_factor": 0.5})


def study_config(name: str, source: str, mode: str | None, data_root: Path, steps: int) -> Config:
    cfg = load_config(source, data_root=data_root / "CamVid", max_iters=steps)
    halve_frames(cfg)
    cfg.train_cfg.val_interval = steps
    if source.startswith(MOE):
        cfg.model.decode_head.dilations = (3, 6, 9, 12)
    main = {"type": "UpsampleCrossEntropyLoss", "class_weight": cfg.class_weight}
    terms = {**main, "type": "MixtureOfExpertsLoss", "mode": mode}
    cfg.model.decode_head.loss_decode = [main, terms] if mode else [main]
    if name == FAST_GATE:
        cfg.optim_wrapper.paramwise_cfg.custom_keys[".mixture.gate"].lr_mult = 10
    return cfg


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    record = Record("claims")
    table = []
    for number, family in enumerate(FAMILIES):
        configs = {
            name: study_config(name, *model, args.data_root, args.steps)
            for name, model in family.items()
        }
        folder = run_folder(args.work_dir, "claims", number, args.steps)
        compare_once(record, configs, folder, steps=args.steps)
        rows = [record.find(variant=name, steps=args.steps)[0] for name in family]
        for row in rows:
            gain = "" if row is rows[0] else gain_cell(row, rows[0])
            table.append([row["variant"], score_cell(row), gain, row["M parameters"], row["ms"]])
    print(markdown(["Model", "mIoU", "Gain", "M parameters", "ms"], table))


if __name__ == "__main__":
    main()
