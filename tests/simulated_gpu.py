"""What a CUDA graph does, on a CPU: it replays recorded ops on the same memory, with no Python."""

import random
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from mmseg_moe.engine.fast_step import cuda_graph
from mmseg_moe.engine.loops import batched_loops as scoring_loops
from mmseg_moe.engine.loops import device_crops, fast_loop
from mmseg_moe.models.losses import terms

aten = torch.ops.aten
WAITING_OPS = (aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        by_mask = op is aten.index.Tensor and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if op in WAITING_OPS or by_mask:
            raise cuda_graph.CannotCapture("the model waits for the GPU")
        result = op(*args, **(kwargs or {}))
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            self.calls.append((op, args, kwargs or {}, result))
        return result


def record(function):
    with Recorder() as recorder:
        outputs = function()

    @torch.no_grad()
    def replay():
        for op, args, kwargs, recorded in recorder.calls:
            results = tree_flatten(op(*args, **kwargs))[0]
            for old, new in zip(tree_flatten(recorded)[0], results, strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.data.copy_(new)
        return outputs

    return replay


def simulate(monkeypatch):
    """Where there is a real GPU, this does nothing."""
    if torch.cuda.is_available():
        return

    def as_on_a_gpu(op, *args, **options):
        return op(*args, **{**options, "backend": "torch", "check_labels": False})

    loss = partial(as_on_a_gpu, terms.upsample_cross_entropy_terms)
    monkeypatch.setattr(terms, "upsample_cross_entropy_terms", loss)
    monkeypatch.setattr(cuda_graph, "record", record)
    monkeypatch.setattr(cuda_graph, "_cpu_random_state", random.getstate)  # torch's is the GPU's
    monkeypatch.setattr(fast_loop, "_on_gpu", lambda: True)
    monkeypatch.setattr(device_crops, "memory_for_images", lambda: 1e9)
    monkeypatch.setattr(scoring_loops, "WINDOW_PIXELS", {"cpu": 2**20})
