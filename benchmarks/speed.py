"""Time, memory, parameters and FLOPs, beside MMSeg's own heads."""

import argparse
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from mmengine.registry import init_default_scope
from mmengine.structures import PixelData
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.compat.layers import protect_dilated_depthwise
from mmseg_moe.ops import upsample_cross_entropy
from mmseg_moe.ops.arithmetic import bf16_autocast, supports_bf16

from .measure import hardware, peak_megabytes, seconds
from .record import markdown

CLASSES = 150
SIZE = 512
BATCH = 2
R50 = {"type": "ResNet", "depth": 50, "strides": (1, 2, 1, 1), "dilations": (1, 1, 2, 4)}
TOP = {"in_channels": 2048, "in_index": 3, "num_classes": CLASSES}
STOCK = {**TOP, "channels": 512, "norm_cfg": {"type": "BN"}}
OURS = {**TOP, "type": "MoESPHead", "channels": 256}
RATES = {"dilations": (1, 12, 24, 36)}
AHFA = {**TOP, "type": "AHFAHead", "in_channels": [1024, 2048], "in_index": [2, 3]}
# MMSeg's heads are as in its ResNet-50 ADE20K configs.
HEADS: dict[str, dict] = {
    "MMSeg DeepLabV3+": {
        **STOCK, **RATES, "type": "DepthwiseSeparableASPPHead",
        "c1_in_channels": 256, "c1_channels": 48,
    },
    "MMSeg DeepLabV3": {**STOCK, **RATES, "type": "ASPPHead"},
    "MMSeg PSP": {**STOCK, "type": "PSPHead"},
    "MMSeg FCN": {**STOCK, "type": "FCNHead"},
    "DeepLab-ASPP baseline": {**OURS, "gate": None},
    "MoE-SPNet": OURS,
    "MoE-SPNet CF": {**OURS, "gate": "common_features"},
    "MoE-SPNet EF": {**OURS, "gate": "expert_features"},
    "MoE-SPNet, reduced to 256": {**OURS, "reduce_channels": 256},
    "plus": {
        **OURS, "type": "MoESPPlusHead", "in_channels": [256, 2048], "in_index": [0, 3],
        "reduce_channels": 256, "skip_channels": 128, "norm_cfg": {"type": "BN"},
    },
    "FCN-16s baseline": {**AHFA, "channels": 512, "with_fc7": False, "adaptive": False},
    "FCN-AHFA": {**AHFA, "channels": 512, "with_fc7": False},
}  # fmt: skip


def show(title: str, header: list[str], rows: list[list]) -> None:
    print(f"\n{title}\n\n{markdown(header, rows)}", flush=True)


def compare(jobs: dict[str, Callable], device: str, rounds: int) -> dict[str, list]:
    """Time and memory, and their ratios to the first job's."""
    memory = {name: peak_megabytes(job, device) for name, job in jobs.items()}  # warms up too
    times = seconds(jobs, device, rounds)
    first = next(iter(jobs))
    return {
        name: [
            f"{times[name]:.3f}",
            f"{times[first] / times[name]:.1f}×",
            f"{memory[name]:.0f}",
            f"{memory[name] / memory[first]:.3f}",
        ]
        for name in jobs
    }


def features(name: str, batch: int, device: str) -> list[Tensor]:
    strides = (4, 8, 16, 32) if name.startswith("FCN-") else (4, 8, 8, 8)
    return [
        torch.randn(batch, SIZE // stride, SIZE // stride, 256 << level, device=device)
        .permute(0, 3, 1, 2)
        .requires_grad_()
        for level, stride in enumerate(strides)
    ]


def build_head(name: str, device: str) -> nn.Module:
    head = MODELS.build(HEADS[name]).to(device, memory_format=torch.channels_last)
    protect_dilated_depthwise(head)
    return head


def bench_sizes(device: str, rounds: int) -> None:
    rows = []
    for name in HEADS:
        head = MODELS.build(HEADS[name]).to("meta").eval()
        with FlopCounterMode(display=False) as counter:
            head(features(name, 1, "meta"))
        sizes = {key: p.numel() for key, p in head.named_parameters()}
        gate = sum(size for key, size in sizes.items() if "gate" in key)
        flops = counter.get_total_flops()
        rows.append([name, f"{sum(sizes.values()) / 1e6:.2f}", f"{gate:,}", f"{flops / 1e9:.1f}"])
    header = ["Head", "M parameters", "In gates", "GFLOPs"]
    show("Heads on ResNet-50, one 512² image, 150 classes", header, rows)


def bench_heads(device: str, rounds: int) -> None:
    labels = torch.randint(CLASSES, (BATCH, 1, SIZE, SIZE), device=device)
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]
    half = supports_bf16(device)

    def step(head: BaseDecodeHead, inputs: list[Tensor]) -> None:
        with torch.autocast(device, torch.bfloat16, enabled=half):
            losses = head.loss(inputs, samples, None)
        torch.stack([value for key, value in losses.items() if "loss" in key]).sum().backward()
        for tensor in (*head.parameters(), *inputs):
            tensor.grad = None

    logits = torch.zeros(BATCH, CLASSES, 8, 8, device=device)
    upsample_cross_entropy(logits, labels[:, 0])  # compiling is not part of the measurement
    jobs: dict[str, Callable] = {
        name: partial(step, build_head(name, device), features(name, BATCH, device))
        for name in HEADS
    }
    rows = [[name, *row] for name, row in compare(jobs, device, rounds).items()]
    precision = "bf16" if half else "fp32"
    title = f"A head's training step with its losses, batch 2, {precision}, channels-last"
    show(title, ["Head", "Seconds", "Speed-up", "MB", "Memory ratio"], rows)


@torch.no_grad()
def bench_gate(device: str, rounds: int) -> None:
    backbone = MODELS.build(R50).to(device, memory_format=torch.channels_last)
    backbone.eval()
    heads = {n: build_head(n, device).eval() for n in ("DeepLab-ASPP baseline", "MoE-SPNet")}
    image = torch.randn(1, SIZE, SIZE, 3, device=device).permute(0, 3, 1, 2)
    jobs: dict[str, Callable] = {
        name: partial(lambda head: head(backbone(image)), head) for name, head in heads.items()
    }
    times = seconds(jobs, device, 3 * rounds)
    rows = [[n, f"{t:.3f}", f"{t / times['DeepLab-ASPP baseline']:.3f}"] for n, t in times.items()]
    show("Inference with ResNet-50, one 512² image, fp32", ["Model", "Seconds", "Ratio"], rows)


def bench_step(device: str, rounds: int) -> None:
    labels = torch.randint(11, (4, 1, 256, 256), device=device)
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]
    images = torch.randn(4, 3, 256, 256, device=device)
    config = load_config("moe_spnet/r18_camvid")

    def step(model: nn.Module, arithmetic: Callable[[], AbstractContextManager]) -> None:
        with arithmetic():
            losses = model(images, samples, mode="loss")
        torch.stack([value for key, value in losses.items() if "loss" in key]).sum().backward()

    def job(channels_last: bool, arithmetic: Callable) -> Callable:
        model = MODELS.build({**config.model, "channels_last": channels_last})
        return partial(step, model.to(device).train(), arithmetic)

    jobs = {
        "fp32": job(False, nullcontext),
        "and channels-last": job(True, nullcontext),
        "and `FastOptimWrapper`": job(True, partial(bf16_autocast, device)),
    }
    rows = [[name, *row[:2]] for name, row in compare(jobs, device, 3 * rounds).items()]
    show("moe_spnet/r18_camvid, forward and backward", ["Setting", "Seconds", "Speed-up"], rows)


PARTS = {
    "sizes": bench_sizes,
    "heads": bench_heads,
    "gate": bench_gate,
    "step": bench_step,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="mmseg")
    init_default_scope("mmseg")
    torch.manual_seed(0)
    print(hardware(args.device))
    for name in args.only:
        PARTS[name](args.device, args.rounds)


if __name__ == "__main__":
    main()
