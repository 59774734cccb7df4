"""The first paper's models, as changes to the shipped ``r18_camvid`` configs."""

from mmengine import Config

from mmseg_moe.apis.arguments import load_config

from .half_size import halve_frames

MOE = "moe_spnet/r18_camvid"
AHFA = "fcn_ahfa/r18_camvid"
FAST_GATE = "Gate at ten times the rate"

# name: (config, mode of the expert terms). Each family shares its baseline's stage 1.
TWO_STAGE: dict[str, tuple[str, str | None]] = {
    "DeepLab-ASPP baseline": (f"{MOE}_baseline", None),
    "MoE-SPNet": (MOE, "independent"),
    "MoE-SPNet CF": (f"{MOE}_cf", "independent"),
    "MoE-SPNet EF": (f"{MOE}_ef", "independent"),
    "Gate, no expert terms": (MOE, None),
    "Gate, gated terms": (MOE, "gated"),
    "Gate, competitive terms": (MOE, "competitive"),
    "No gate, independent terms": (f"{MOE}_baseline", "independent"),
    FAST_GATE: (MOE, "independent"),
    "FCN baseline": (f"{AHFA}_baseline", None),
    "FCN-AHFA": (AHFA, None),
}


def study_config(name: str, data_root: str | None = None, steps: int | None = None) -> Config:
    source, mode = TWO_STAGE[name]
    cfg = load_config(source, data_root=data_root, max_iters=steps)
    halve_frames(cfg)
    if source.startswith(MOE):
        cfg.model.decode_head.dilations = (3, 6, 9, 12)
    main = {"type": "UpsampleCrossEntropyLoss", "class_weight": cfg.class_weight}
    terms = {**main, "type": "MixtureOfExpertsLoss", "mode": mode}
    if name == FAST_GATE:
        cfg.optim_wrapper.paramwise_cfg.custom_keys[".mixture.gate"].lr_mult = 10
    cfg.model.decode_head.loss_decode = [main, terms] if mode else [main]
    return cfg
