"""An exported file as a model."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from mmengine import DefaultScope
from torch import Tensor

from mmseg_moe.checkpoint.stored_config import config_from_json, safe_inference_config
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.ops import banded_logits as bands
from mmseg_moe.ops.sliding_windows import SlidingWindows
from mmseg_moe.utils import InputError, first_line

from .predict_files import Model
from .prediction import Prepared
from .settings import Settings

try:
    import onnx
    import onnxruntime
except ImportError as missing:
    raise InputError(
        f"ONNX files need {missing.name}. Run: pip install onnx onnxruntime"
    ) from missing

FLOAT = onnx.TensorProto.FLOAT
METADATA_KEY = "mmseg_moe"
NETWORK = "network/"  # starts the name of all that belongs to the traced network


def network_within(graph: onnx.GraphProto) -> onnx.GraphProto:
    """The traced network alone, so that `predict` can feed it windows in bounded memory."""
    for node in graph.node:
        if node.op_type == "Loop" and not node.name.startswith(NETWORK):
            return network_within(node.attribute[0].g)
    nodes = [node for node in graph.node if node.output[0].startswith(NETWORK)][1:]
    describe = partial(onnx.helper.make_tensor_value_info, elem_type=FLOAT, shape=[None] * 4)
    window, logits = (describe(NETWORK + name) for name in ("window", "logits"))
    return onnx.helper.make_graph(nodes, "network", [window], [logits], graph.initializer)


def with_graph(model: onnx.ModelProto, graph: onnx.GraphProto) -> onnx.ModelProto:
    versions = {"opset_imports": model.opset_import, "ir_version": model.ir_version}
    return onnx.helper.make_model(graph, **versions)


def session_of(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch runs too
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


class OnnxNetwork:
    """What ``Predictor`` asks of a segmentor."""

    def __init__(self, model: onnx.ModelProto, parts: dict, description: dict) -> None:
        graph = network_within(model.graph)
        if any(weight.external_data for weight in graph.initializer):
            raise ValueError("it refers to other files")
        self.session = session_of(with_graph(model, graph))
        self.test_cfg = parts["model"].get("test_cfg") or {}
        self.windows = SlidingWindows.from_test_cfg(self.test_cfg)
        self.align_corners = description["align_corners"]
        self.out_channels = description["out_channels"]
        self.decode_head = SimpleNamespace(threshold=description["threshold"])

    def parameters(self) -> Iterator[Tensor]:
        return iter(())

    def window_rows(self, inputs: Tensor) -> list[bands.BandedLogits]:
        windows = (image[None].contiguous().numpy() for image in inputs)
        runs = (self.session.run(None, {f"{NETWORK}window": window}) for window in windows)
        maps = (bands.stored(torch.from_numpy(logits[0])) for (logits,) in runs)
        return [bands.resized(rows, inputs.shape[2:], self.align_corners) for rows in maps]


class OnnxPredictor(Model):
    def prepare(self, image: Any) -> Prepared:
        raster = self.read(image)
        size = self.meta["size"]
        if size and list(raster.pixels.shape[:2]) != size:
            cause = f"this ONNX file takes only images of {size[1]}×{size[0]}"
            raise DataProblem(raster.name, cause, "Export it with this image's --size")
        return super().prepare(raster)


def load_onnx(path: Path, settings: Settings) -> Model:
    if settings.detail is not None or settings.scale:
        raise InputError("An ONNX file keeps the detail and the scale that it was exported with")
    try:
        model = onnx.load_from_string(path.read_bytes())
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if METADATA_KEY not in metadata:
            raise ValueError("it lacks a description of its input; `mmseg-moe export` writes one")
        description = json.loads(metadata[METADATA_KEY])
        parts = safe_inference_config(config_from_json(description["config"]), str(path))
        names = {key: json.loads(metadata[key]) for key in ("classes", "palette")}
        settings.apply(parts["model"], (), names["classes"], description)
        network = OnnxNetwork(model, parts, description)
        with DefaultScope.overwrite_default_scope("mmseg"):
            predictor = OnnxPredictor(network, parts, names, description)
        predictor.path = path
        return predictor
    except InputError:
        raise
    except Exception as error:  # protobuf and ONNX Runtime have errors of their own
        raise InputError(f"{path} cannot be used as a model: {first_line(error)}") from error
