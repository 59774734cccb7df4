"""DINOv2 as an MMSeg backbone."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_moe.checkpoint import LoadPolicy, load, read_checkpoint
from mmseg_moe.checkpoint.locate import download_from_hub
from mmseg_moe.layers.routing import CoarsePass, Glance
from mmseg_moe.layers.vision_transformer import PATCH, VisionTransformer
from mmseg_moe.utils import InputError, read_text

ARCHS = {
    "small": {"width": 384, "depth": 12, "heads": 6},
    "base": {"width": 768, "depth": 12, "heads": 12},
}
PINNED = {
    "small": "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "base": "facebook/dinov2-base@f9e44c814b77203eaa57a6bdbbd535f21ede1415",
}
UNUSED_KEYS = ("embeddings.mask_token",)
AUTO = "auto"


def resolve(source: str) -> tuple[str | dict, str]:
    """The architecture of a Hub model or a folder, and where its weights are, at one revision."""
    folder = Path(source).expanduser()
    name = source.removeprefix("hf://")
    arch = next((arch for arch, pin in PINNED.items() if name in (pin, pin.split("@")[0])), None)
    if folder.is_dir():
        settings = folder / "config.json"
        weights = os.path.abspath(folder / "model.safetensors")
    elif arch:
        return arch, f"hf://{PINNED[arch]}"
    else:
        settings = download_from_hub(f"hf://{name}/config.json")
        weights = f"hf://{name.split('@')[0]}@{settings.parent.name}"
    try:
        given = json.loads(read_text(settings))
        usable = given["model_type"] in ("dinov2", "dinov2_with_registers")
        usable &= given["patch_size"] == PATCH and not given.get("use_swiglu_ffn")
        usable &= (given.get("mlp_ratio", 4), given.get("hidden_act", "gelu")) == (4, "gelu")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{source} has no config.json of a DINOv2 model ({error})") from error
    if not usable:
        raise InputError(f"{source} is not a DINOv2 S, B or L, with or without registers")
    shape = {"width": given["hidden_size"], "depth": given["num_hidden_layers"]}
    shape.update(heads=given["num_attention_heads"], grid=given["image_size"] // PATCH)
    return {**shape, "registers": given.get("num_register_tokens", 0)}, weights


class PublishedViT(VisionTransformer, BaseModule):
    """The part that has published weights.

    Attributes:
        recall: While set, gives the outputs in place of the network, from its input.
    """

    _is_init: bool

    def __init__(self, arch: dict, blocks: Sequence[int], init_cfg: dict | None) -> None:
        super().__init__(**arch)
        self.blocks = tuple(blocks)
        self.init_cfg = init_cfg and dict(init_cfg)
        self.recall: Callable[[Tensor], Tensor] | None = None

    @property
    def frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    def init_weights(self) -> None:
        if self.init_cfg and not self._is_init:
            checkpoint = read_checkpoint(self.init_cfg["checkpoint"])
            prefix = self.init_cfg.get("prefix")
            prefix = prefix.rstrip(".") + "." if prefix else ""
            keys = [key for key in checkpoint.state if key.startswith(prefix)]
            state = {key.removeprefix(prefix): checkpoint.state[key] for key in keys}
            used = {key: tensor for key, tensor in state.items() if key not in UNUSED_KEYS}
            checkpoint.content["state_dict"] = used
            load(self, checkpoint, LoadPolicy())
        self._is_init = True

    def fit_image(self, image: Tensor, multiple: int) -> Tensor:
        if image.shape[1] != 3:  # the first three of RGB and infrared, or else three far apart
            last = int(image.shape[1]) - 1
            image = image[:, [0, 1, 2] if last == 3 else [0, last // 2, last]]
        if torch.jit.is_tracing() or image.shape[2] % multiple or image.shape[3] % multiple:
            # Resized, not padded, so that the maps still cover just the image.
            size = [(side + multiple - 1) // multiple * multiple for side in image.shape[2:]]
            image = F.interpolate(image, size, mode="bilinear")
        return image

    def compute(self, image: Tensor) -> Tensor:
        return self.block_outputs(self.fit_image(image, PATCH), self.blocks)

    def forward(self, image: Tensor) -> Tensor:
        return (self.recall or self.compute)(image).permute(0, 3, 1, 2)


@MODELS.register_module()
class DINOv2(BaseModule):
    """Gives one map at stride 14 for each of ``out_indices``, from inputs of any size.

    From B×``in_channels``×H×W to maps of B×C×⌈H/14⌉×⌈W/14⌉, where C is 384 for small and 768 for
    base.

    Args:
        arch: ``'small'`` or ``'base'``, which start from their published weights.
        source: Or a Hub name, with ``@REVISION`` if you like, or a local folder.
        out_indices: Blocks, from 0. By default four, evenly spaced.
        tuned_blocks: How many of the last blocks learn. With none, the network is frozen.
        join_blocks: Give one map instead, of the blocks' outputs joined.
        detail_channels: Join them, and give first a map this wide at stride 4, from a few
            convolutions that learn on all of the image's bands.
        detail_copies: How many separate sets of those convolutions there are. Their maps are
            joined, for a ``FoldExpertsHead`` to share out.
        drop_channels: In training, the share of the blocks' channels that is dropped.
        init_cfg: ``None`` leaves the weights random.
        in_channels: The image's bands.
    """

    @staticmethod
    def settle(own: dict, cfg: Any = None) -> None:
        own.setdefault("arch", "small")
        source = own.pop("source", None)
        if source:
            own["arch"], weights = resolve(source)
            if own.get("init_cfg", AUTO) == AUTO:
                own["init_cfg"] = {"type": "Pretrained", "checkpoint": weights}

    def __init__(
        self,
        *,
        arch: str | dict = "small",
        source: str | None = None,
        out_indices: Sequence[int] | None = None,
        tuned_blocks: int = 0,
        in_channels: int = 3,
        join_blocks: bool = False,
        detail_channels: int | None = None,
        detail_copies: int = 1,
        drop_channels: float = 0.0,
        init_cfg: Any = AUTO,
    ) -> None:
        super().__init__()
        if isinstance(arch, str) and arch not in ARCHS:
            raise InputError(f"arch must be one of {list(ARCHS)}, got {arch!r}. See also `source`.")
        weights = None
        if source or isinstance(arch, str):
            arch, weights = resolve(source or PINNED[str(arch)])
        if init_cfg == AUTO:
            init_cfg = weights and {"type": "Pretrained", "checkpoint": weights}
        shape = ARCHS[arch] if isinstance(arch, str) else dict(arch)
        depth = shape["depth"]
        self.width = shape["width"]
        blocks = list(out_indices or sorted({max(0, depth * n // 4 - 1) for n in (1, 2, 3, 4)}))
        if blocks != sorted(set(blocks)) or not 0 <= blocks[0] <= blocks[-1] < depth:
            raise InputError(f"out_indices must rise, from 0 to {depth - 1}; got {out_indices}")
        self.vit = PublishedViT(shape, blocks, init_cfg).requires_grad_(False)
        if tuned_blocks:
            self.vit.encoder.layer[: blocks[-1] + 1][-tuned_blocks:].requires_grad_(True)
            self.vit.layernorm.requires_grad_(True)
        self.drop_channels = drop_channels
        self.join_blocks = join_blocks
        self.detail: Any = None
        if detail_channels:
            width = detail_channels * detail_copies
            shared = {"kernel_size": 3, "padding": 1, "norm_cfg": {"type": "BN"}}
            self.detail = nn.Sequential(
                ConvModule(in_channels, width, stride=2, **shared),
                ConvModule(width, width, stride=2, groups=detail_copies, **shared),
                ConvModule(width, width, groups=detail_copies, **shared),
            )

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        joined = self.vit(image)
        if self.training and self.drop_channels:  # Dropout2d is slow with the channels last
            ones = joined.new_ones(len(joined), 1, 1, joined.shape[1])
            kept = F.dropout(ones, self.drop_channels)
            joined = (joined.permute(0, 2, 3, 1) * kept).permute(0, 3, 1, 2)
        return self._maps(self.detail and self.detail(image), joined)

    def _maps(self, detail: Tensor | None, joined: Tensor) -> tuple[Tensor, ...]:
        if detail is not None:
            return detail, joined
        return (joined,) if self.join_blocks else joined.split(self.width, 1)

    def glance(self, image: Tensor) -> Glance:
        """Run the ViT at half size. A ``LeanEncoderDecoder`` with a router calls this."""
        detail = self.detail and self.detail(image)
        coarse = CoarsePass(self.vit, self.vit.fit_image(image, 2 * PATCH), self.vit.blocks)
        maps = self._maps(detail, coarse.features)
        return maps, lambda choose: self._maps(detail, coarse.refine(choose))
