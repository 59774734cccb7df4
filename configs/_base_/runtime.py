custom_imports = dict(imports=["mmseg_moe"])
default_scope = "mmseg"
runner_type = "SafeRunner"
randomness = dict(seed=0)
env_cfg = dict(
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),  # gloo takes over where there is no GPU
)
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type="AtomicCheckpointHook", by_epoch=False, interval=1000, max_keep_ckpts=2),
    data_check=dict(type="DataCheckHook"),
    checkpoint_fit=dict(type="CheckpointFitHook"),  # for runners other than ours
    finite_loss=dict(type="FiniteLossHook"),
    gate_monitor=dict(type="GateMonitorHook", interval=50, image_interval=500),
)
visualizer = dict(
    type="SegLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], name="visualizer"
)
log_processor = dict(by_epoch=False)
val_cfg = dict(type="BatchedValLoop")
test_cfg = dict(type="BatchedTestLoop")
load_from = None
resume = False
