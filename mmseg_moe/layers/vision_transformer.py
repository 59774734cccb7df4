"""DINOv2's network. Its parameters have the names of the published files, which never change.

``transformers`` has renamed them between releases, and stored checkpoints could not follow.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH = 14
ATTENTION_ROWS = 384  # their scores stay in cache


def _named(**parts: nn.Module) -> nn.Module:
    return nn.ModuleDict(parts)


def cubic_weights(source: int, size: int, antialias: bool, like: Tensor) -> Tensor:
    """size×source: ``F.interpolate``'s bicubic resampling as a matrix, which ONNX can hold."""
    places = torch.arange(size, device=like.device) + 0.5
    scale = source / places.new_ones(size).sum()  # a tensor, so that a trace keeps it variable
    taps = torch.arange(-2, source + 2, device=like.device)
    distance = (places[:, None] * scale - 0.5 - taps).abs()
    if antialias:
        distance = distance / scale.clamp(min=1)
    a = -0.5 if antialias else -0.75
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    weights = torch.where(distance < 1, near, far * (distance < 2))
    if antialias:
        return weights[:, 2:-2] / weights[:, 2:-2].sum(1, keepdim=True)
    return weights @ (taps.clamp(0, source - 1)[:, None] == taps[2:-2]).to(weights.dtype)


def _on_plain_cpu(x: Tensor) -> bool:
    return x.is_cpu and not (x.requires_grad or torch.jit.is_tracing())


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not _on_plain_cpu(x):
            return super().forward(x)
        # As a convolution it runs in oneDNN, whose fp32 is twice as fast as MKL's on AMD.
        pixels = x[:, None].permute(0, 3, 1, 2)
        return F.conv2d(pixels, self.weight[..., None, None], self.bias)[:, :, 0].transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Of B×heads×N×width. torch's fused kernel gains nothing from bf16 on most CPUs."""
    if query.dtype != torch.bfloat16 or not _on_plain_cpu(query):
        return F.scaled_dot_product_attention(query, key, value)
    # Taking the keys' mean away changes no softmax, and leaves bf16's few digits to what matters.
    scaled = query * query.shape[3] ** -0.5
    centred = key - key.mean(2, keepdim=True)
    heads = zip(*(x.contiguous().flatten(0, 1) for x in (scaled, centred, value)), strict=True)
    parts = [(rows @ k.T).softmax(1) @ v for q, k, v in heads for rows in q.split(ATTENTION_ROWS)]
    return torch.cat(parts).view(query.shape)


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
        inputs = {name: _Linear(width, width) for name in ("query", "key", "value")}
        self.attention: Any = _named(
            attention=_named(**inputs), output=_named(dense=_Linear(width, width))
        )
        self.mlp: Any = _named(fc1=_Linear(width, 4 * width), fc2=_Linear(4 * width, width))
        self.layer_scale1 = _Scale(width)
        self.layer_scale2 = _Scale(width)

    def forward(self, x: Tensor) -> Tensor:
        normal = self.norm1(x)
        shape = (x.shape[0], -1, self.heads, self.head_width)
        query, key, value = (
            m(normal).reshape(shape).transpose(1, 2) for m in self.attention.attention.values()
        )
        attended = attend(query, key, value).transpose(1, 2).flatten(2)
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
            rows = (down @ table[0, 1:].reshape(self.grid, -1)).reshape(
                -1, self.grid, table.shape[2]
            )
            tokens = patches.flatten(2).transpose(1, 2) + (across @ rows).flatten(0, 1)
        special = [self.cls_token + table[:, :1], self.register_tokens]
        return torch.cat(
            [*(t.expand(image.shape[0], -1, -1) for t in special if t is not None), tokens], 1
        )


class VisionTransformer(nn.Module):
    def __init__(
        self, width: int, depth: int, heads: int, grid: int = 37, registers: int = 0
    ) -> None:
        super().__init__()
        self.special_tokens = 1 + registers
        self.embeddings = Embeddings(width, grid, registers)
        self.encoder: Any = _named(layer=nn.ModuleList(Block(width, heads) for _ in range(depth)))
        self.layernorm = nn.LayerNorm(width, 1e-6)

    def block_outputs(self, image: Tensor, blocks: Sequence[int]) -> Tensor:
        """B×h×w×(blocks·width), normalised. The image's sides are multiples of ``PATCH``."""
        x = self.embeddings(image)
        outputs = []
        for index, block in enumerate(self.encoder.layer[: max(blocks) + 1]):
            x = block(x)
            if index in blocks:
                outputs.append(self.layernorm(x[:, self.special_tokens :]))
        size = image.shape[2] // PATCH, image.shape[3] // PATCH
        return torch.cat(outputs, 2).reshape(image.shape[0], *size, -1)
