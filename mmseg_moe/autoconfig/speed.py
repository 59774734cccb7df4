"""How fast this machine runs a model. A budget in minutes is turned into steps by this, once."""

import json
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import torch
from mmengine import ConfigDict, DefaultScope
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from mmseg_moe.datasets.analysis.groups import FOLDS
from mmseg_moe.engine.fast_step.cuda_graph import CannotCapture
from mmseg_moe.engine.fast_step.step import FastStep
from mmseg_moe.engine.optimizers.fast_optim_wrapper import FastOptimWrapper, can_fuse, fused_groups
from mmseg_moe.engine.optimizers.muon import MuonAdamW
from mmseg_moe.layers.vision_transformer import PATCH
from mmseg_moe.models.backbones.dinov2 import PublishedViT
from mmseg_moe.ops.arithmetic import bf16_autocast, supports_bf16
from mmseg_moe.utils import InputError, atomic_write, cache_folder, synchronize, text_digest

TRIAL_SIDE = 336
REMEMBERED_SECONDS = 900  # so that `init` and `train` agree, but a busy moment is soon forgotten


class Speed(NamedTuple):
    """Seconds. All but ``step`` are for an image of ``TRIAL_SIDE``².

    Attributes:
        frozen: The frozen transformers, in fast arithmetic.
        predict: The whole model, in fp32.
        head: The same, with those transformers' outputs at hand.
        step: Forward and backward, with those transformers' outputs at hand.
        width: Theirs, by which attention's share of the time grows with the image.
    """

    frozen: float
    predict: float
    head: float
    step: float
    width: int

    def _growth(self, pixels: float) -> float:
        def work(area: float) -> float:
            return area * (1 + area / PATCH**2 / (4 * self.width)) if self.width else area

        return work(pixels) / work(TRIAL_SIDE**2)

    def storing(self, pixels: float) -> float:
        return self.frozen * self._growth(pixels) + 5e-8 * pixels

    def predicting(self, pixels: float) -> float:
        return self.predict * self._growth(pixels)

    def routed(self, pixels: float, detail: float) -> float:
        """In fast arithmetic, with a close look at this share of the image."""
        head = self.predicting_again(pixels)
        if detail == 1 or not self.frozen:
            return self.frozen * self._growth(pixels) + head
        growth = self._growth(pixels / 4) + 1.1 * self._growth(detail * pixels)
        return self.frozen * growth + (1.5 * head if detail else head)

    def predicting_again(self, pixels: float) -> float:
        return self.head * pixels / TRIAL_SIDE**2


def _seconds(job: Callable[[], object], device: str, rounds: int) -> float:
    times = []
    for _ in range(rounds + 1):  # the first compiles and warms up
        start = time.perf_counter()
        job()
        synchronize(device)
        times.append(time.perf_counter() - start)
        if len(times) > 1 and sum(times[1:]) > 1.5:
            break
    return sorted(times[1:])[(len(times) - 2) // 2]


def _recall_noise(networks: list[PublishedViT], images: Tensor, dtype: torch.dtype) -> None:
    """In place of stored features."""
    grid = [-(-side // PATCH) for side in images.shape[2:]]
    for network in networks:
        width = len(network.blocks) * network.layernorm.weight.numel()
        stored = torch.randn(len(images), *grid, width, dtype=dtype, device=images.device)
        network.recall = lambda _, stored=stored: stored  # type: ignore[misc]


def _measure(model_cfg: dict, batch: int, crop: int, device: str) -> Speed:
    # A GPU draws the random weights in a fraction of the time.
    with DefaultScope.overwrite_default_scope("mmseg"), torch.device(device):
        model = revert_sync_batchnorm(MODELS.build(ConfigDict(model_cfg))).to(device)
    bands = len(model_cfg["data_preprocessor"].get("mean") or "rgb")
    networks = [m for m in model.modules() if isinstance(m, PublishedViT)]
    # On a GPU nothing is stored: a frozen backbone runs at each step.
    frozen = [network for network in networks if network.frozen and device != "cuda"]
    image = torch.randn(1, bands, TRIAL_SIDE, TRIAL_SIDE, device=device)
    crops = torch.randn(batch, bands, crop, crop, device=device)
    with torch.no_grad():
        head = predict = _seconds(lambda: model.eval()(image, mode="tensor"), device, 2)
        with bf16_autocast(device):
            storing = _seconds(lambda: [network.compute(image) for network in frozen], device, 3)
        if frozen:
            _recall_noise(frozen, image, torch.float32)
            head = _seconds(lambda: model(image, mode="tensor"), device, 2)
            _recall_noise(frozen, crops, torch.bfloat16 if supports_bf16(device) else torch.float32)
    labels = torch.zeros(batch, 1, crop, crop, dtype=torch.int64, device=device)
    samples = [
        SegDataSample(gt_sem_seg=PixelData(data=label), metainfo={"fold": number % FOLDS})
        for number, label in enumerate(labels)
    ]
    width = max((network.layernorm.weight.numel() for network in networks), default=0)
    if device == "cuda":
        step = _gpu_step_seconds(model.train(), crops, samples)
    else:
        kind = MuonAdamW if frozen else torch.optim.AdamW
        step = _step_seconds(model.train(), crops, samples, _optimizer(model, kind))
    return Speed(storing, predict, head, step, width)


def _optimizer(model: nn.Module, kind: type = torch.optim.AdamW) -> torch.optim.Optimizer:
    return kind([p for p in model.parameters() if p.requires_grad], lr=1e-6)


def _step_seconds(
    model: EncoderDecoder,
    crops: Tensor,
    samples: list[SegDataSample],
    optimizer: torch.optim.Optimizer,
) -> float:
    def step() -> None:
        with bf16_autocast(crops.device.type):
            losses = model(crops, samples, mode="loss")
        model.parse_losses(losses)[0].backward()
        optimizer.step()
        optimizer.zero_grad()

    return _seconds(step, crops.device.type, 9)


def _gpu_step_seconds(model: EncoderDecoder, crops: Tensor, samples: list[SegDataSample]) -> float:
    """Of the step that ``FastTrainLoop`` will take, before any compiling."""
    batch = {"inputs": list(crops), "data_samples": samples}
    wrapper = FastOptimWrapper(_optimizer(model))
    step = FastStep(model, wrapper, [batch])
    try:
        step.prepare(batch, compile_blocks=False)
    except CannotCapture:
        return _step_seconds(model, crops, samples, wrapper.optimizer)
    with fused_groups(wrapper.optimizer) if can_fuse(wrapper.optimizer) else nullcontext():
        return _seconds(lambda: step(batch), crops.device.type, 5)


def measure_speed(model_cfg: dict, batch: int, crop: int) -> Speed:
    device = get_device()
    card = torch.cuda.get_device_name() if device == "cuda" else device
    machine = card, torch.get_num_threads(), torch.__version__
    path = cache_folder("speed") / text_digest(model_cfg, batch, crop, machine)[:32]
    with suppress(OSError, ValueError, TypeError):
        if time.time() - path.stat().st_mtime < REMEMBERED_SECONDS:
            return Speed(*json.loads(path.read_text()))
    with torch.random.fork_rng(devices=[]):
        speed = _measure(model_cfg, batch, crop, device)
    with suppress(InputError), atomic_write(path) as stream:
        stream.write(json.dumps(speed).encode())
    return speed
