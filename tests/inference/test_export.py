"""An exported file gives `predict`'s answer."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import ConfigDict
from mmseg.registry import MODELS
from support import TINY_RESNET, TINY_VIT, cli, head_config, open_gates, save

from mmseg_moe import load_model
from mmseg_moe.datasets.synthetic import CLASSES, draw_scene
from mmseg_moe.datasets.transforms.resize import resize_image
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.utils.errors import InputError

runtime = pytest.importorskip("onnxruntime")
from mmseg_moe.deploy import export_onnx as export  # noqa: E402


def predictor(head, steps=(), backbone=TINY_RESNET, padding=None, bands=3, swap=True, **changes):
    preprocessor = dict(
        type="SegDataPreProcessor", mean=[120, 110, 100, 90][:bands], std=[50, 60, 70, 80][:bands]
    )
    preprocessor.update(bgr_to_rgb=swap, test_cfg=padding)
    config = dict(
        type="LeanEncoderDecoder",
        backbone=backbone,
        decode_head=head,
        data_preprocessor=preprocessor,
        **changes,
    )
    model = open_gates(MODELS.build(ConfigDict(config))).eval()
    parts = dict(model=config, test_pipeline=[*steps, dict(type="PackSegInputs")])
    result = Predictor(model, parts, dict(classes=CLASSES))
    result.fast = False
    return result


def scene(size):
    return resize_image(draw_scene(np.random.default_rng(size))[0], size)


def assert_same(model, images):
    session, exported = runtime.InferenceSession("model.onnx"), load_model("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    for image in images:
        (logits,) = session.run(
            ["logits"], dict(image=image.transpose(2, 0, 1)[None].astype(np.float32))
        )
        labels = model(image)
        known = labels != 255
        assert (logits[0].argmax(0) == labels)[known].mean() >= 0.999 and (
            exported(image) == labels
        ).mean() >= 0.999
        assert (
            np.abs(
                torch.from_numpy(logits[0]).softmax(0).numpy() - model.probabilities(image)
            ).mean()
            < 1e-4
        )


WINDOWS = dict(slide_above=5000, crop_size=(64, 48))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("moe", dict(swap=False, padding=dict(size=(200, 64)))),
        (
            "ahfa",
            dict(
                steps=[dict(type="Resize", scale=(150, 90), keep_ratio=True)],
                padding=dict(size_divisor=32),
            ),
        ),
        ("plus", dict(steps=[dict(type="FitScale", area=9000, multiple=16)], channels_last=True)),
        (
            "mediated",
            dict(steps=[dict(type="Resize", scale=(70, 50)), dict(type="ResizeToMultiple")]),
        ),
        ("unlike", dict(steps=[dict(type="FitScale", factor=0.5)], test_cfg=WINDOWS)),
        ("extended", dict(test_cfg=dict(mode="slide", crop_size=(96, 128), stride=(80, 90)))),
    ],
)
def test_the_graph_holds_all_preprocessing(name, options):
    model = predictor(head_config(name), **options)
    assert "any size" in export.export_onnx(model, "model.onnx")
    assert_same(model, map(scene, [(33, 75), (240, 322), (128, 128)]))


def test_backbones_at_two_scales():
    vit = dict(type="DINOv2", arch=TINY_VIT, join_blocks=True)
    backbone = dict(type="SideBySide", backbones=[vit, vit], scales=[1.3, None])
    head = dict(type="MoESPPlusHead", in_channels=[64, 64], channels=8, num_classes=len(CLASSES))
    model = predictor(head, backbone=backbone)
    assert "any size" in export.export_onnx(model, "model.onnx")
    assert_same(model, map(scene, [(33, 75), (120, 98)]))


def test_bands_with_gaps():
    scaling = dict(type="ScaleBands", depth="float", ranges=[[0, 1], [-1, 1], [0, 9], [0, 2]])
    backbone = dict(TINY_RESNET, in_channels=4)
    model = predictor(
        head_config("plus"),
        [scaling, dict(type="FitScale", factor=1.5)],
        backbone,
        bands=4,
        swap=False,
    )
    export.export_onnx(model, "model.onnx")
    image = np.random.default_rng(0).random((50, 70, 4), np.float32)
    image[:9, :9, 2] = np.nan
    assert_same(model, [image])


TRANSFORMERS = {
    "dinov2": (dict(type="DINOv2", arch=dict(TINY_VIT, registers=2)), 16),
    "mit": (
        dict(type="MixVisionTransformer", embed_dims=8, num_layers=[1] * 4, num_heads=[1, 2, 2, 2]),
        16,
    ),
    "swin": (
        dict(type="SwinTransformer", embed_dims=4, depths=(2, 2, 2, 2), num_heads=(1, 1, 1, 1)),
        32,
    ),
    "vit": (
        dict(
            type="VisionTransformer",
            img_size=64,
            embed_dims=16,
            num_layers=4,
            num_heads=2,
            out_indices=[0, 1, 2, 3],
        ),
        16,
    ),
}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_take_any_size_or_the_export_says_so(name, monkeypatch):
    monkeypatch.setattr(export, "USUAL_SIZE", (96, 128))
    backbone, width = TRANSFORMERS[name]
    model = predictor(head_config("moe", in_channels=width, in_index=3), backbone=backbone)
    said = export.export_onnx(model, "model.onnx")
    assert_same(model, [scene((96, 128))])
    assert ("any size," in said) == (name == "dinov2")
    if "any size," in said:
        assert_same(model, [scene((150, 70))])
    else:
        assert "only images of 128×96" in said
        with pytest.raises(InputError, match="takes only images of 128×96"):
            load_model("model.onnx")(scene((150, 70)))


def test_a_graph_that_disagrees_is_not_written(monkeypatch):
    model = predictor(head_config("moe"))
    monkeypatch.setattr(export._Network, "forward", lambda self, x: -self.model(x, mode="tensor"))
    with pytest.raises(InputError, match="does not equal `predict`"):
        export.export_onnx(model, "model.onnx")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["planned", "moe-spnet_r18_camvid"])
def test_the_command(name, planned):
    name = planned / "run" if name == "planned" else name
    assert cli("export --out model.onnx", name) == 0
    assert_same(load_model(name, device="cpu", exact=True), [scene((70, 230))])
    assert cli("predict model.onnx --out out", save("a.png", scene((40, 40)))) == 0


@pytest.mark.parametrize("share", [0, 0.35])
def test_a_routed_graph_takes_any_size(share):
    backbone = dict(type="DINOv2", arch=TINY_VIT, detail_channels=4)
    head = head_config("plus", in_channels=[4, 64], in_index=[0, 1])
    model = predictor(head, backbone=backbone, router=dict(type="UncertaintyRouter", share=share))
    assert "any size," in export.export_onnx(model, "model.onnx")
    assert_same(model, [scene((150, 70)), scene((20, 200))])


def test_no_place_in_a_graph_is_counted_in_floats():
    """A runtime may round every float to bf16, which cannot count past 256."""
    backbone = dict(type="DINOv2", arch=TINY_VIT, detail_channels=4)
    head = head_config("plus", in_channels=[4, 64], in_index=[0, 1])
    model = predictor(head, [dict(type="FitScale", area=5000, multiple=28)], backbone=backbone)
    graphs, nodes = [export._build(model, None).graph], []
    for graph in graphs:
        nodes += graph.node
        graphs += [field.g for node in graph.node for field in node.attribute if field.g.node]
    places = {node.output[0] for node in nodes if node.op_type == "Range"}
    casts = [node for node in nodes if node.op_type == "Cast" and node.input[0] in places]
    assert places and all(cast.attribute[0].i == export.onnx.TensorProto.INT64 for cast in casts)
    assert "CumSum" not in {node.op_type for node in nodes}
