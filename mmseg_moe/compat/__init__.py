"""Code that exists only because of a fault in the host. Each module gives its reason."""

from .mmcv_ops import make_mmseg_importable

make_mmseg_importable()

from .mmengine_checkpoints import allow_mmengine_checkpoints  # noqa: E402

allow_mmengine_checkpoints()
