"""A pretended GPU. Tensors stay on the CPU, and each storage remembers where it is meant to be.

What a real device refuses is refused here too: mixing devices, numpy, and on Apple's, float64.
"""

import threading
from types import SimpleNamespace

import mmengine.device.utils
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._pytree import tree_leaves

from mmseg_moe.engine.fast_step import cuda_graph, step

ACROSS_DEVICES = (
    "copy_", "_foreach_copy_", "__setitem__", "__set__", "backward", "view_as", "expand_as",
    "_has_compatible_shallow_copy_type",
)  # fmt: skip


def is_remote(tensor):
    return getattr(tensor.untyped_storage(), "is_remote", False)


def placed(result, remote):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().is_remote = remote
    return result


class SecondDevice(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)

    def _read_property(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        device = self.device if is_remote(tensor) else torch.device("cpu")
        answers = dict(device=device, is_cpu=device.type == "cpu", is_cuda=device.type == "cuda")
        if name in answers:
            return answers[name]
        value = getter(tensor)
        return placed(value, is_remote(tensor)) if name in ("grad", "_grad") else value

    def _move(self, name, tensor, *args, **kwargs):
        remote = dict(cpu=False, cuda=True).get(name, is_remote(tensor))
        dtype = tensor.dtype
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Tensor):
                remote, dtype = is_remote(argument), argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif isinstance(argument, str | torch.device):
                remote = torch.device(argument).type != "cpu"
        layout = kwargs.get("memory_format", torch.preserve_format)
        copy = remote != is_remote(tensor) or kwargs.get("copy", False)
        return placed(tensor.to(dtype, copy=copy, memory_format=layout), remote)

    def _refuse_misuse(self, name, tensors):
        local = [tensor for tensor in tensors if tensor.ndim and not is_remote(tensor)]
        if name == "__getitem__":  # an index may stay on the CPU
            local = [] if is_remote(tensors[0]) else local
        if name not in ACROSS_DEVICES and any(tensor.numel() for tensor in local):
            raise RuntimeError(f"{name} got tensors on both {self.device} and the CPU")
        is_on_mac = self.device.type == "mps"
        if name in ("numpy", "__array__") or (is_on_mac and name in ("double", "linalg_eigh")):
            raise RuntimeError(f"{self.device} has no {name}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            return self._read_property(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if kwargs.get("device") is not None and name != "_parse_to":
            made = function(*args, **{**kwargs, "device": "cpu"})
            is_argument = any(made is argument for argument in args)
            if is_argument:
                return self._move("to", made, kwargs["device"])
            return placed(made, torch.device(kwargs["device"]).type != "cpu")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if not any(map(is_remote, tensors)):
            return function(*args, **kwargs)
        self._refuse_misuse(name, tensors)
        result = function(*args, **kwargs)
        return result if name in ("copy_", "_foreach_copy_") else placed(result, True)


def pretend(kind, monkeypatch):
    """Return a context in which ``kind``, cuda or mps, is the default device."""
    monkeypatch.setattr(mmengine.device.utils, "DEVICE", kind)
    for method in ("__enter__", "__exit__"):  # `with torch.device(...)` would really go there
        monkeypatch.setattr(DeviceContext, method, lambda *_: None)
    event = SimpleNamespace(record=bool, query=lambda: True, synchronize=bool)
    answers = dict(get_device_name="A pretended card", get_device_capability=(7, 5), Event=event)
    for name, answer in dict(answers, mem_get_info=(8e9, 8e9), synchronize=None).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.mps, "synchronize", bool)
    fork_rng = torch.random.fork_rng
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices=None: fork_rng(devices=[]))
    monkeypatch.setattr(step, "with_rounding_noise", lambda inputs: inputs * 1.002)
    monkeypatch.setattr(cuda_graph, "record", lambda function: function)
    monkeypatch.setattr(cuda_graph, "_cpu_random_state", bytes)
    monkeypatch.setattr("mmseg_moe.ops.cross_entropy._triton_works", bool)
    monkeypatch.setattr("mmseg_moe.engine.loader_defaults.available_cores", lambda: 1)  # no pinning
    run = threading.Thread.run

    def run_on_device(thread):  # a mode holds only in the thread that entered it
        with SecondDevice(kind):
            run(thread)

    monkeypatch.setattr(threading.Thread, "run", run_on_device)
    return SecondDevice(kind)
