import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.utils import SampleList
from torch import Tensor, nn

from mmseg_moe.layers import Explanation, MixtureOfExperts
from mmseg_moe.layers.experts import DilatedExpert, ImageExpert, SoftmaxGate, TopKGate
from mmseg_moe.models.losses import LoadBalancingLoss
from mmseg_moe.utils import InputError

from ..losses import MixtureOfExpertsLoss
from ..losses.decode import decode_losses, require_fit_with_sampler, sample_pixels

MAIN_LOSS = {"type": "UpsampleCrossEntropyLoss"}
EQUATION_6 = (MAIN_LOSS, {"type": "MixtureOfExpertsLoss"})


for part in (DilatedExpert, ImageExpert, SoftmaxGate, TopKGate):
    MODELS.register_module(module=part)


def _with_class(config: Mapping) -> dict:
    """``layers`` knows no registry, so a gate's or an expert's type is looked up here."""
    kind = config.get("type")
    found = MODELS.get(kind) if isinstance(kind, str) else kind
    if found is None:
        raise InputError(f"No gate or expert {kind!r} is registered. See custom_imports.")
    return {**config, "type": found}


class ExplainableHead(BaseDecodeHead):
    """A head that weighs several predictions, and can show them."""

    NEVER_TRAINS_ON_VOID = True

    def __init__(
        self,
        in_channels: int | Sequence[int],
        channels: int,
        *,
        loss_decode: dict | Sequence[dict] = MAIN_LOSS,
        init_cfg: dict | list[dict] | None = None,
        **kwargs: Any,
    ) -> None:
        losses = [loss_decode] if isinstance(loss_decode, dict) else list(loss_decode)
        super().__init__(in_channels, channels, loss_decode=losses, init_cfg=init_cfg, **kwargs)
        # Each prediction has its own score layer, and an unused parameter would crash DDP.
        del self.conv_seg, self.dropout
        # Samplers call everything in `loss_decode` on the final logits, so expert terms move out.
        built = list(self.loss_decode)  # type: ignore[has-type]
        self.expert_losses = nn.ModuleList(m for m in built if isinstance(m, MixtureOfExpertsLoss))
        self.gate_losses = nn.ModuleList(m for m in built if isinstance(m, LoadBalancingLoss))
        moved = [*self.expert_losses, *self.gate_losses]
        self.loss_decode = nn.ModuleList(m for m in built if m not in moved)
        if self.sampler:
            for loss in self.loss_decode:
                require_fit_with_sampler(loss)
        if not self.loss_decode and all(m.mode == "independent" for m in self.expert_losses):
            warnings.warn(
                "loss_decode has no loss on the mixed prediction, so no gate will learn. "
                "Add dict(type='UpsampleCrossEntropyLoss').",
                stacklevel=3,
            )

    def block(self, in_channels: int, out_channels: int, kernel: int, dilation: int) -> nn.Module:
        parts = {"conv_cfg": self.conv_cfg, "norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}
        padding = dilation * (kernel // 2)
        module = ConvModule(in_channels, out_channels, kernel, 1, padding, dilation, **parts)
        if self.norm_cfg is None:
            # ConvModule's fan-out rule would amplify a wide input that nothing normalises.
            nn.init.kaiming_normal_(module.conv.weight, nonlinearity="relu")
        return module

    def build_mixture(
        self, in_channels: int, gate: str | dict | None, experts: list[dict] | None, **settings: Any
    ) -> MixtureOfExperts:
        settings.update(experts=[*map(_with_class, experts or ())], dropout=self.dropout_ratio)
        gate = _with_class(gate) if isinstance(gate, dict) else gate
        sizes = in_channels, self.channels, self.out_channels
        return MixtureOfExperts(*sizes, gate=gate, block=self.block, **settings)

    @abstractmethod
    def explain(self, inputs: Sequence[Tensor]) -> Explanation:
        """Return the logits, with the predictions and weight maps behind them."""

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.explain(inputs).logits

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: SampleList) -> dict:
        """The losses on the final logits. ``loss`` adds the expert terms."""
        return decode_losses(self, seg_logits, self._stack_batch_gt(batch_data_samples)[:, 0])

    def loss(
        self,
        inputs: Sequence[Tensor],
        batch_data_samples: SampleList,
        train_cfg: dict | None = None,
    ) -> dict:
        result = self.explain(inputs)
        target = self._stack_batch_gt(batch_data_samples)[:, 0]
        pixel_weight = sample_pixels(self, result.logits, target)
        experts = result.mixture or result
        terms = []
        for loss in self.expert_losses:
            assert isinstance(loss, MixtureOfExpertsLoss)
            if loss.enabled or not self.loss_decode:
                terms += loss.terms(experts, target.shape[1:], pixel_weight, self.align_corners)
        losses = decode_losses(self, result.logits, target, pixel_weight, terms)
        for loss in self.gate_losses:
            if loss.enabled:
                losses[str(loss.loss_name)] = loss(torch.cat(experts.weights, 1))
        if not self.loss_decode:
            losses["loss_mixture"] = 0 * result.logits.mean()  # DDP wants every parameter reached
        return losses
