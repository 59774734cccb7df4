"""Recording a function's kernels as a CUDA graph, and knowing when the record is out of date."""

import operator
import pickle
import random
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import nn

T = TypeVar("T")
WARM_UP_RUNS = 2


class CannotCapture(Exception):
    """The message completes the sentence "The run takes the plain step, because ..."."""


class ModelSnapshot:
    """The Python state that a graph bakes in: the modules' attributes, and what is trained.

    A training stage changes it, as does a hook that freezes a layer or sets a loss's weight.
    """

    def __init__(self, model: nn.Module) -> None:
        self._modules = list(model.modules())
        self._parameters = list(model.parameters())
        self._attributes = self._read_attributes()
        self._storage = self._read_storage()

    def _read_attributes(self) -> list[object]:
        values: list[object] = []
        for module in self._modules:
            values += vars(module).values()
        return values

    def _read_storage(self) -> list[tuple[int, bool]]:
        return [(parameter.data_ptr(), parameter.requires_grad) for parameter in self._parameters]

    def is_current(self) -> bool:
        attributes = self._read_attributes()
        if len(attributes) != len(self._attributes):
            return False
        is_same = all(map(operator.is_, attributes, self._attributes))
        return is_same and self._read_storage() == self._storage


def _cpu_random_state() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])


@contextmanager
def _refusing_waits() -> Iterator[None]:
    """A wait inside a capture would leave CUDA's state broken, so it is looked for beforehand."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            caller = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(caller.filename).name}, line {caller.lineno}"
            raise CannotCapture(f"the model waits for the GPU ({place})") from error
        finally:
            torch.cuda.set_sync_debug_mode(before)


def _release_generator() -> None:
    """After a capture that failed, CUDA's random generator is unusable until one succeeds."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="thread_local")
        torch.zeros(1, device="cuda")
        graph.capture_end()


def record(function: Callable[[], T]) -> Callable[[], T]:
    """Return a function that replays the kernels, and gives the same output tensors each time."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    graph = torch.cuda.CUDAGraph()
    # The outer context puts the stream back even if the capture fails.
    with torch.cuda.stream(stream):
        with _refusing_waits():
            function()
        # The loader's thread for pinning and NCCL's watchdog go on calling CUDA meanwhile.
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = function()
        except RuntimeError:
            _release_generator()
            raise
    torch.cuda.current_stream().wait_stream(stream)

    def replay() -> T:
        graph.replay()
        return outputs

    return replay


def capture(function: Callable[[], T], model: nn.Module) -> Callable[[], T]:
    """``record``, refusing a model whose Python code does something new at each step."""
    for _ in range(WARM_UP_RUNS):
        function()
    snapshot = ModelSnapshot(model)
    random_state = _cpu_random_state()
    replay = record(function)
    if not snapshot.is_current():
        raise CannotCapture("the model changes its own attributes at each step")
    if _cpu_random_state() != random_state:
        raise CannotCapture("the model draws random numbers on the CPU")
    return replay


# By class name: those of ResNets, ViTs, Swin, MiT, ConvNeXt and MobileNets.
BLOCK_NAME = re.compile(r".*(Block|Bottleneck|EncoderLayer|InvertedResidual(V3)?)")
MAX_BLOCK_VARIANTS = 64


def compilable_blocks(module: nn.Module) -> list[nn.Module]:
    if torch.__version__ < "2.5":  # it would compile every block anew
        return []
    if BLOCK_NAME.fullmatch(type(module).__name__):
        return [module]
    return [block for child in module.children() for block in compilable_blocks(child)]


@contextmanager
def compiled(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """A graph keeps the kernels. The model stays as it was, to validate on any size of image."""
    if not blocks:
        yield
        return
    import torch._dynamo

    try:
        for block in blocks:
            # With torch's own random kernels, dropout can be checked against the plain step.
            options: dict = {"fallback_random": True}
            block.forward = torch.compile(block.forward, dynamic=False, options=options)
        more_variants = torch._dynamo.config.patch(cache_size_limit=MAX_BLOCK_VARIANTS)
        with more_variants, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torch")  # advice for the compiler's users
            yield
    finally:
        for block in blocks:
            vars(block).pop("forward", None)
