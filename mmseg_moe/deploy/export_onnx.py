"""``mmseg-moe export``: an ONNX graph that has been shown to equal `predict`."""

import copy
import inspect
import io
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmseg_moe.checkpoint import config_to_json
from mmseg_moe.datasets.io.raster import Raster
from mmseg_moe.datasets.synthetic import draw_scene
from mmseg_moe.datasets.transforms.resize import resize_image
from mmseg_moe.inference.onnx_predictor import METADATA_KEY, NETWORK, onnx, session_of, with_graph
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.inference.preprocessing import Preprocessing
from mmseg_moe.ops import regions
from mmseg_moe.ops.sliding_windows import SlidingWindows
from mmseg_moe.utils import InputError, Output, first_line

from .onnx_graph import wrap_with_preprocessing  # isort: skip  (after the import that explains a missing onnx)

MIN_AGREEMENT = 0.999
TRACED_SIZE = (224, 320)
USUAL_SIZE = (512, 512)
TRIAL_SIZES = ((97, 131), (360, 480), (450, 290))
MAX_TRIAL_PIXELS = 2**21


class _Network(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        # With gradients on, attention layers keep off a fused path that has no ONNX form.
        self.model = copy.deepcopy(model).cpu().requires_grad_(True)
        self.model.channels_last = False  # type: ignore[assignment]

    def forward(self, window: Tensor) -> Tensor:
        return self.model(window, mode="tensor")


def _window_size(predictor: Predictor, size: Sequence[int]) -> list[int]:
    assert predictor.input
    windows = predictor.model.windows
    height, width = predictor.input.network_size(*size)
    if height * width <= windows.above:
        return [height, width]
    return [*map(min, (height, width), windows.crop)]


def _build(predictor: Predictor, size: Sequence[int] | None) -> Any:
    spec = predictor.input
    model = predictor.model
    traced = io.BytesIO()
    assert spec
    axes = {} if size else {0: "batch", 2: "height", 3: "width"}
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")  # whatever a trace gets wrong, the trial finds
        torch.onnx.export(
            _Network(model).eval(),
            (torch.zeros(1, spec.bands, *_window_size(predictor, size or TRACED_SIZE)),),
            traced,  # type: ignore[arg-type]
            input_names=["window"],
            output_names=["logits"],
            dynamic_axes={"window": axes, "logits": axes},
            opset_version=17,
            # The tracing exporter is the one that both hosts have.
            **({"dynamo": False} if torch.__version__ >= "2.5" else {}),  # type: ignore[arg-type]
        )
    inner = onnx.compose.add_prefix(onnx.load_from_string(traced.getvalue()), NETWORK)
    sides = [1, *size] if size else ["batch", "height", "width"]
    is_one_window = size and np.prod(spec.network_size(*size)) <= model.windows.above
    windows = None if is_one_window else model.windows
    around = spec, windows, model.align_corners, model.out_channels, sides
    graph = wrap_with_preprocessing(inner.graph, *around)
    result = with_graph(inner, graph)
    # The graph stands for the network, so that loading needs none of the user's own types.
    settings = {"type": "LeanEncoderDecoder", "decode_head": {}, "test_cfg": dict(model.test_cfg)}
    settings["data_preprocessor"] = predictor.config["model"]["data_preprocessor"]
    description: dict = {"config": config_to_json({**predictor.config, "model": settings})}
    description.update(align_corners=model.align_corners, out_channels=model.out_channels)
    description.update(threshold=model.decode_head.threshold, size=size and list(size))
    description["mask_values"] = predictor.meta.get("mask_values") or []  # for `test`
    description["score_details"] = {"min_areas": predictor.min_areas}
    description.update(depth=spec.scaling and spec.scaling.kind[1], test_cfg=settings["test_cfg"])
    description.update(predictor.provenance.without_blind_folds().to_meta())
    if predictor.familiarity and not size:  # for its pixel sizes: a graph gives no features
        description.update(
            replace(predictor.familiarity, features="", may_be_either=False).to_meta()
        )
    described = {"classes": predictor.classes, "palette": predictor.palette}
    described[METADATA_KEY] = description  # type: ignore[assignment]
    for key in ("terms", "credit", "inherited_terms"):
        if predictor.meta.get(key):
            described[key] = predictor.meta[key]
    texts = {key: json.dumps(value) for key, value in described.items()}
    onnx.helper.set_model_props(result, texts)
    return result


def _trial_images(spec: Preprocessing, size: Sequence[int], count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng([*size, seed])
    scenes = np.stack([resize_image(draw_scene(rng, 256)[0], size) for _ in range(count)])
    if spec.scaling is None:
        return scenes
    values = scenes[..., np.arange(spec.bands) % 3] / spec.scaling.gain + spec.scaling.low
    depth = spec.scaling.kind[1]
    if depth == "8-bit":
        return values.clip(0, 255).astype(np.uint8)
    return values.astype(np.float32 if depth == "float" else np.int32)


def _trial_sizes(spec: Preprocessing, windows: SlidingWindows) -> Iterator[Sequence[int]]:
    """With one that takes windows, if that is quick."""
    yield from TRIAL_SIZES
    side = 1.1 * max(windows.above**0.5, *windows.crop)
    if side**2 < MAX_TRIAL_PIXELS and not any(s.area or s.within or s.fixed for s in spec.sizings):
        factors = np.prod([(1, 1), *(sizing.factor or (1, 1) for sizing in spec.sizings)], 0)
        yield [round(side / factor) for factor in factors]


def _disagreement(graph: Any, predictor: Predictor, sizes: list, seed: int = 0) -> str | None:
    session = session_of(graph)
    predictor = copy.copy(predictor)
    predictor.fast = False
    predictor.familiarity = None  # a graph has one scale
    for number, size in enumerate(sizes):
        images = _trial_images(predictor.input, size, 2 if number == 1 else 1, seed)  # type: ignore[arg-type]
        expected = np.stack(predictor.probabilities([Raster("A trial", image) for image in images]))
        (logits,) = session.run(None, {"image": images.transpose(0, 3, 1, 2).astype(np.float32)})
        logits = np.concatenate([0 * logits, logits], 1) if logits.shape[1] == 1 else logits
        same = (logits.argmax(1) == expected.argmax(1)).mean()
        drift = np.abs(torch.from_numpy(logits).softmax(1).numpy() - expected).max(1).mean()
        if same < MIN_AGREEMENT or not drift < 1e-3:
            agreement = f"{same:.2%} of pixels agree and probabilities are off by {drift:.1g}"
            return f"at {size[1]}×{size[0]}, {agreement}"
    return None


def _write_script(graph: Path) -> Path:
    script = Path(__file__).with_name("onnx_script.py").read_text("utf-8").partition("\n")[2]
    shared = inspect.getsource(regions).partition("\n")[2]
    code = re.sub(r"from mmseg_moe.*", lambda _: shared, script, count=1)
    output = Output.beside(graph.with_suffix(".py"), "onnx script")
    head = f'# {output.stamp}\n"""Predict a mask, with only ONNX Runtime and Pillow."""\n'
    return output.write(head + code.replace('"model.onnx"', ascii(graph.name)))


def export_onnx(predictor: Predictor, out: str | Path, size: Sequence[int] | None = None) -> str:
    """Write a graph from ``image`` (B×bands×H×W) to ``logits`` (B×K×H×W), and say what it takes.

    Args:
        size: A height and width to fix. By default the graph takes any, if the network can.
    """
    if not isinstance(predictor, Predictor) or not isinstance(predictor.model, nn.Module):
        raise InputError("Only segmentation models export, from their weights")
    if predictor.input is None:
        raise InputError(
            f"This model's {predictor.unknown_step} has no ONNX form here, so nothing was written"
        )
    output = Output(out).require_free()
    windows: SlidingWindows = predictor.model.windows  # type: ignore[assignment]
    for fixed in [size] if size else [None, USUAL_SIZE]:
        try:
            graph = _build(predictor, fixed)
            sizes = [fixed] if fixed else list(_trial_sizes(predictor.input, windows))
            fault = _disagreement(graph, predictor, sizes)
            if fault and 0 < predictor.detail < 1:  # rounding can swap two cells that nearly tie
                fault = _disagreement(graph, predictor, sizes, seed=1)
        except Exception as error:  # the exporter and ONNX Runtime have errors of their own
            fault = first_line(error)[:200]
        if not fault:
            output.write(graph.SerializeToString())
            usage = f"{_write_script(output.path).name} beside it runs it without torch."
            if not fixed:
                takes = f"{predictor.input.describe()} images of any size"
                return f"It takes {takes}, and agrees with `predict`. {usage}"
            if not size:
                usage = f"This network's graph cannot take any size; --size picks another. {usage}"
            takes = f"only images of {fixed[1]}×{fixed[0]}, one at a time"
            return f"It takes {takes}, and agrees with `predict`. {usage}"
    raise InputError(f"The graph does not equal `predict`, so nothing was written: {fault}")
