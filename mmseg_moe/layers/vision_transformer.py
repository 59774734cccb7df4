"""DINOv2's network. Its parameters have the names of the published files, which never change.

``transformers`` has renamed them between releases, and stored checkpoints could not follow.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmseg_moe.ops.arithmetic import (
    Linear,
    can_use_onednn,
    linear_dtype,
    onednn_linear,
    prepare_linear,
)

PATCH = 14
SCORES_AT_ONCE = 2**20  # they stay in cache
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
# Each block's converted layers. They are kept outside it, since they cannot be copied or pickled.
_prepared: WeakKeyDictionary = WeakKeyDictionary()


def _named(**parts: nn.Module) -> nn.Module:
    return nn.ModuleDict(parts)


def cubic_weights(source: int, size: int, antialias: bool, like: Tensor) -> Tensor:
    """size×source: ``F.interpolate``'s bicubic resampling as a matrix, which ONNX can hold."""
    # Places are whole numbers of half-steps, which a runtime that rounds to bf16 leaves exact.
    places = (2 * torch.arange(size, device=like.device) + 1) * source
    taps = torch.arange(-2, source + 2, device=like.device)
    steps = torch.ones_like(places).sum()  # a tensor, so that a trace keeps it variable
    unit = 2 * steps.clamp(min=source) if antialias else 2 * steps
    distance = (places[:, None] - (2 * taps + 1) * steps).abs().float() / unit.float()
    a = -0.5 if antialias else -0.75
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    weights = torch.where(distance < 1, near, far * (distance < 2))
    if antialias:
        return weights[:, 2:-2] / weights[:, 2:-2].sum(1, keepdim=True)
    return weights @ (taps.clamp(0, source - 1)[:, None] == taps[2:-2]).to(weights.dtype)


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Attention over B×N×heads×width. ``bias`` has a number for each key, added to its scores."""
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    if not can_use_onednn(query):
        mask = None if bias is None else bias.to(query.dtype)[None]
        return F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2)
    # torch's fused kernel gains nothing from bf16 on most CPUs. Taking the keys' mean away changes
    # no softmax, and leaves bf16's few digits to what matters.
    key = (key - key.mean(2, keepdim=True)).mul_(key.shape[3] ** -0.5)
    bias = None if bias is None else bias.to(query.dtype)
    heads = zip(*(x.contiguous().flatten(0, 1) for x in (query, key, value.mT)), strict=True)
    parts = [
        onednn_linear(onednn_linear(rows, keys, bias).softmax(1), values, None)
        for queries, keys, values in heads
        for rows in queries.tensor_split(-(-len(queries) * len(keys) // SCORES_AT_ONCE))
    ]
    return torch.cat(parts).view(query.shape).transpose(1, 2)


class _Scale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lambda1 = nn.Parameter(torch.ones(width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.norm1 = nn.LayerNorm(width, 1e-6)
        self.norm2 = nn.LayerNorm(width, 1e-6)
        inputs = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
        output = _named(dense=nn.Linear(width, width))
        self.attention: Any = _named(attention=_named(**inputs), output=output)
        self.mlp: Any = _named(fc1=nn.Linear(width, 4 * width), fc2=nn.Linear(4 * width, width))
        self.layer_scale1 = _Scale(width)
        self.layer_scale2 = _Scale(width)

    def _prepared_layers(self) -> Sequence[Linear]:
        """Query, key and value become one layer, and each layer scale joins the layer before it."""
        dtype = linear_dtype()
        # Writing to `.data` leaves a parameter's version alone, so a few values are compared too.
        versions = [p.is_inference() or p._version for p in self.parameters()]
        state = dtype, versions, torch.cat([p.flatten()[:8] for p in self.parameters()]).tolist()
        if _prepared.get(self, [None])[0] == state:
            return _prepared[self][1]

        def scaled(layer: nn.Linear, scale: Tensor) -> Linear:
            return prepare_linear(layer.weight * scale[:, None], layer.bias * scale, dtype)

        inputs = self.attention.attention.values()
        joined = torch.cat([m.weight for m in inputs]), torch.cat([m.bias for m in inputs])
        layers = (
            prepare_linear(*joined, dtype),
            scaled(self.attention.output.dense, self.layer_scale1.lambda1),
            prepare_linear(self.mlp.fc1.weight, self.mlp.fc1.bias, dtype, gelu=True),
            scaled(self.mlp.fc2, self.layer_scale2.lambda1),
        )
        _prepared[self] = state, layers
        return layers

    def forward(self, x: Tensor, attention: Attention = attend) -> Tensor:
        shape = (x.shape[0], -1, self.heads, self.head_width)
        normal = self.norm1(x)
        if can_use_onednn(x):
            project, output, widen, narrow = self._prepared_layers()
            inputs = [part.reshape(shape) for part in project(normal).chunk(3, 2)]
            x = x + output(attention(*inputs).flatten(2))
            return x.add_(narrow(widen(self.norm2(x))))
        inputs = [layer(normal).reshape(shape) for layer in self.attention.attention.values()]
        attended = attention(*inputs).flatten(2)
        x = x + self.attention.output.dense(attended) * self.layer_scale1.lambda1
        return x + self.mlp.fc2(F.gelu(self.mlp.fc1(self.norm2(x)))) * self.layer_scale2.lambda1


class Embeddings(nn.Module):
    def __init__(self, width: int, grid: int, registers: int) -> None:
        super().__init__()
        self.grid = grid
        self.patch_embeddings: Any = _named(projection=nn.Conv2d(3, width, PATCH, PATCH))
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.position_embeddings = nn.Parameter(0.02 * torch.randn(1, 1 + grid**2, width))
        self.register_tokens = nn.Parameter(torch.zeros(1, registers, width)) if registers else None

    def forward(self, image: Tensor) -> Tensor:
        patches = self.patch_embeddings.projection(image)
        table = self.position_embeddings
        with torch.autocast(image.device.type, enabled=False):
            smooth = self.register_tokens is not None  # as each kind was trained
            down, across = (cubic_weights(self.grid, n, smooth, table) for n in patches.shape[2:])
            rows = down @ table[0, 1:].reshape(self.grid, -1)
            rows = rows.reshape(-1, self.grid, table.shape[2])
            tokens = patches.flatten(2).transpose(1, 2) + (across @ rows).flatten(0, 1)
        special = [self.cls_token + table[:, :1], self.register_tokens]
        first = [token.expand(image.shape[0], -1, -1) for token in special if token is not None]
        return torch.cat([*first, tokens], 1)


class VisionTransformer(nn.Module):
    def __init__(
        self, width: int, depth: int, heads: int, grid: int = 37, registers: int = 0
    ) -> None:
        super().__init__()
        self.special_tokens = 1 + registers
        self.embeddings = Embeddings(width, grid, registers)
        self.encoder: Any = _named(layer=nn.ModuleList(Block(width, heads) for _ in range(depth)))
        self.layernorm = nn.LayerNorm(width, 1e-6)

    def encode(self, x: Tensor, blocks: Sequence[int], attentions: Iterable[Attention]) -> Tensor:
        """From tokens to these blocks' normalised outputs, joined, less the special tokens."""
        outputs = []
        layers = zip(self.encoder.layer[: max(blocks) + 1], attentions, strict=False)
        for index, (block, attention) in enumerate(layers):
            x = block(x, attention)
            if index in blocks:
                outputs.append(self.layernorm(x[:, self.special_tokens :]))
        return torch.cat(outputs, 2)

    def block_outputs(
        self, image: Tensor, blocks: Sequence[int], attention: Attention = attend
    ) -> Tensor:
        """B×h×w×(blocks·width), normalised. The image's sides are multiples of ``PATCH``."""
        features = self.encode(self.embeddings(image), blocks, repeat(attention))
        size = image.shape[2] // PATCH, image.shape[3] // PATCH
        return features.reshape(image.shape[0], *size, -1)
