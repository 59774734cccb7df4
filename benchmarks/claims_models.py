"""The models of the CamVid study, as changes to the shipped ``r18_camvid`` configs."""

from mmengine import Config

from mmseg_moe.training.flags import load_config

from .half_size import halve_frames

MOE, AHFA = "moe_spnet/r18_camvid", "fcn_ahfa/r18_camvid"
BATCH_NORM = {"type": "BN"}
# Widths as in MMSeg's ResNet-18 configs. Its rates, up to 36, would not fit in our 16² maps.
STOCK = {"in_channels": 256, "in_index": 2, "channels": 128}
ASPP = {**STOCK, "dilations": (1, 3, 6, 9)}
PEERS: dict[str, dict] = {
    "MMSeg FCN": {**STOCK, "type": "FCNHead"},
    "MMSeg PSP": {**STOCK, "type": "PSPHead"},
    "MMSeg DeepLabV3": {**ASPP, "type": "ASPPHead"},
    "MMSeg DeepLabV3+": {
        **ASPP, "type": "DepthwiseSeparableASPPHead", "c1_in_channels": 64, "c1_channels": 12,
    },
}  # fmt: skip
PLUS = {
    "type": "MoESPPlusHead", "in_channels": [64, 256], "in_index": [0, 2], "channels": 64,
    "skip_channels": 48, "dilations": (1, 3, 6),
}  # fmt: skip
SEARCHED = ("plus", *PEERS)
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
    source, mode = TWO_STAGE.get(name, (MOE, "independent" if name == "plus" else None))
    cfg = load_config(source, data_root=data_root, max_iters=steps)
    halve_frames(cfg)
    if source.startswith(MOE):
        cfg.model.decode_head.dilations = (3, 6, 9, 12)
    main = {"type": "UpsampleCrossEntropyLoss", "class_weight": cfg.class_weight}
    terms = {**main, "type": "MixtureOfExpertsLoss", "mode": mode}
    if name in PEERS:
        common = {"num_classes": 11, "norm_cfg": BATCH_NORM}
        cfg.model.decode_head = {**PEERS[name], **common}
        cfg.model.auxiliary_head = {
            **common, "type": "FCNHead", "in_channels": 128, "in_index": 1, "channels": 64,
            "num_convs": 1, "concat_input": False, "loss_decode": {**main, "loss_weight": 0.4},
        }  # fmt: skip
    elif name == "plus":
        cfg.model.decode_head.update(PLUS)
        terms["loss_weight"] = 0.1
    elif name == FAST_GATE:
        cfg.optim_wrapper.paramwise_cfg.custom_keys[".mixture.gate"].lr_mult = 10
    cfg.model.decode_head.loss_decode = [main, terms] if mode else [main]
    if name in SEARCHED:
        cfg.custom_hooks = []
        cfg.param_scheduler.update(switch_at=0.0, restart_factor=1.0)
    return cfg
