"""An exported file as a model."""

import json
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from mmengine import DefaultScope
from torch import Tensor

from mmseg_moe.checkpoint.stored_config import config_from_json, safe_inference_config
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.ops import banded_logits as bands
from mmseg_moe.ops.sliding_windows import SlidingWindows
from mmseg_moe.utils.errors import InputError, first_line

from .predictor import Predictor

try:
    import onnx
    import onnxruntime

    from mmseg_moe.deploy.onnx_graph import NETWORK, network_within
except ImportError as missing:
    raise InputError(
        f"ONNX files need {missing.name}. Run: pip install onnx onnxruntime"
    ) from missing

METADATA_KEY = "mmseg_moe"


def session_of(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    options.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # torch runs between calls
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


class OnnxNetwork:
    """What ``Predictor`` asks of a segmentor."""

    def __init__(self, model: onnx.ModelProto, parts: dict, facts: dict) -> None:
        graph = network_within(model.graph)
        if any(weight.external_data for weight in graph.initializer):
            raise ValueError("it refers to other files")
        inner = onnx.helper.make_model(
            graph, opset_imports=model.opset_import, ir_version=model.ir_version
        )
        self.session = session_of(inner)
        self.windows = SlidingWindows.from_test_cfg(parts["model"].get("test_cfg") or {})
        self.align_corners, self.out_channels = facts["align_corners"], facts["out_channels"]
        self.decode_head = SimpleNamespace(threshold=facts["threshold"])

    def parameters(self) -> Iterator[Tensor]:
        return iter(())

    def window_rows(self, inputs: Tensor) -> list[bands.BandedLogits]:
        runs = (
            self.session.run(None, {f"{NETWORK}window": x[None].contiguous().numpy()})
            for x in inputs
        )
        maps = (bands.stored(torch.from_numpy(logits[0])) for (logits,) in runs)
        return [bands.resized(rows, inputs.shape[2:], self.align_corners) for rows in maps]


class OnnxPredictor(Predictor):
    def prepare(self, image: Any) -> tuple[Raster, Any]:
        raster, size = self.read(image), self.meta["size"]
        if size and list(raster.pixels.shape[:2]) != size:
            cause = f"this ONNX file takes only images of {size[1]}×{size[0]}"
            raise DataProblem(raster.name, cause, "Export it with this image's --size")
        return super().prepare(raster)


def load_onnx(path: Path) -> Predictor:
    try:
        model = onnx.load_from_string(path.read_bytes())
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        if METADATA_KEY not in metadata:
            raise ValueError("it lacks a description of its input; `mmseg-moe export` writes one")
        facts = json.loads(metadata[METADATA_KEY])
        parts = safe_inference_config(config_from_json(facts["config"]), str(path))
        names = {key: json.loads(metadata[key]) for key in ("classes", "palette")}
        with DefaultScope.overwrite_default_scope("mmseg"):
            return OnnxPredictor(OnnxNetwork(model, parts, facts), parts, names, facts)
    except InputError:
        raise
    except Exception as error:  # protobuf and ONNX Runtime have errors of their own
        raise InputError(f"{path} cannot be used as a model: {first_line(error)}") from error
