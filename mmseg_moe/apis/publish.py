"""Turning a run into a file for others: safetensors for this package, or ONNX."""

import io
import json
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from mmseg.models import EncoderDecoder
from torch import Tensor, nn

from ..checkpoints import FORMAT_VERSION, config_to_json, write_safetensors
from ..checkpoints.locate import PUBLISHED_NAME
from ..errors import InputError
from ..files import atomic_write, require_absent
from .predictor import Predictor


def publish(predictor: Predictor, out: str | Path, *, half: bool = False) -> Path:
    """Write weights, classes, palette and the config for prediction, which names no local path.

    Args:
        out: A ``.safetensors`` file, or a folder for ``model.safetensors``.
        half: Store filters in fp16. They still load and compute in fp32.
    """
    path = Path(out) if Path(out).suffix == ".safetensors" else Path(out, PUBLISHED_NAME)
    require_absent(path)
    state = {
        key: tensor.cpu().half() if half and tensor.ndim > 1 else tensor.cpu()
        for key, tensor in predictor.model.state_dict().items()
    }
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise InputError("Some weights are not finite" + " in fp16; drop --half" * half)
    meta = {
        "mmseg_moe_format": FORMAT_VERSION,
        "mmseg_moe_config": config_to_json(predictor.config),
        "dataset_meta": {"classes": predictor.classes, "palette": predictor.palette},
    }
    write_safetensors(path, state, meta)
    return path


class _FromPixels(nn.Module):
    """RGB from 0 to 255 in, logits of the same size out."""

    def __init__(self, model: EncoderDecoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor
        if not preprocessor.channel_conversion:  # then the model was trained on BGR
            image = image.flip(1)
        if preprocessor._enable_normalize:
            image = (image - preprocessor.mean) / preprocessor.std
        logits = self.model(image, mode="tensor")
        return F.interpolate(
            logits, image.shape[2:], mode="bilinear", align_corners=self.model.align_corners
        )


def export_onnx(predictor: Predictor, out: str | Path) -> None:
    """Write a graph from ``image`` (B×3×H×W) to ``logits`` (B×K×H×W), for any B, H and W."""
    if predictor.is_classifier:
        raise InputError("Only segmentation models export: a static graph cannot stop experts")
    require_absent(out)
    try:
        import onnx
    except ImportError as error:
        raise InputError("Export needs onnx. Run: pip install onnx") from error
    example = torch.zeros(1, 3, 128, 160, device=next(predictor.model.parameters()).device)
    axes = {0: "batch", 2: "height", 3: "width"}
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            _FromPixels(predictor.model).eval(),
            (example,),
            graph,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": axes, "logits": axes},
            opset_version=17,
            # The tracing exporter is the one that both hosts have.
            **({"dynamo": False} if torch.__version__ >= "2.5" else {}),  # type: ignore[arg-type]
        )
    model = onnx.load_from_string(graph.getvalue())
    names = {"classes": json.dumps(predictor.classes), "palette": json.dumps(predictor.palette)}
    onnx.helper.set_model_props(model, names)
    with atomic_write(out) as stream:
        stream.write(model.SerializeToString())
