import json
from pathlib import Path

import mmengine
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmseg.apis import inference_model, init_model
from support import REPO, build_segmentor, head_config, noise, save

from mmseg_moe import load_model
from mmseg_moe.apis import Predictor
from mmseg_moe.apis.publish import export_onnx, publish
from mmseg_moe.apis.zoo import zoo_models
from mmseg_moe.checkpoints import locate_checkpoint
from mmseg_moe.datasets.drawn_scenes import CLASSES, PALETTE
from mmseg_moe.errors import InputError


def test_a_published_model_predicts_the_same_and_names_no_path(trained):
    original, image = load_model(trained.work_dir), noise(50, 60)
    path = publish(original, "folder")
    again = load_model("folder")
    np.testing.assert_array_equal(again(image), original(image))
    assert (again.classes, again.palette) == (list(CLASSES), PALETTE)
    assert trained.train_dataloader.dataset.data_root.encode() not in path.read_bytes()
    assert publish(original, "half", half=True).stat().st_size < path.stat().st_size
    with pytest.raises(InputError, match="exists"):
        publish(original, "folder")


def test_mmsegs_api_reads_our_checkpoints_and_keeps_its_logits(trained, scenes):
    path = scenes / "images/val/0000.png"
    model = init_model(trained.copy(), str(locate_checkpoint(trained.work_dir)), device="cpu")
    result = inference_model(model, str(path))
    assert result.seg_logits.data.shape == (5, 48, 48) and model.dataset_meta["classes"] == CLASSES
    np.testing.assert_array_equal(result.pred_sem_seg.data[0], load_model(trained.work_dir)(path))


@pytest.mark.parametrize("name", ["moe", "ahfa", "plus", "mediated"])
def test_onnx_equals_torch_at_two_sizes(name):
    runtime = pytest.importorskip("onnxruntime")
    preprocessor = dict(
        type="SegDataPreProcessor", mean=[120, 110, 100], std=[50, 60, 70], bgr_to_rgb=True
    )
    model = build_segmentor(
        head_config(name), data_preprocessor=preprocessor, channels_last=True
    ).eval()
    export_onnx(Predictor(model, dict(test_pipeline=[]), dict(classes=CLASSES)), "model.onnx")
    session = runtime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(CLASSES)
    for shape in ((1, 3, 64, 96), (2, 3, 75, 41)):
        rgb = 255 * torch.rand(shape)
        inputs = model.data_preprocessor(dict(inputs=list(rgb.flip(1))))["inputs"]
        expected = F.interpolate(model(inputs), shape[2:], mode="bilinear").detach()
        np.testing.assert_allclose(
            session.run(None, dict(image=rgb.numpy()))[0], expected, atol=1e-3
        )


@pytest.mark.parametrize("entry", zoo_models(), ids=lambda entry: entry["Name"])
def test_a_zoo_model_fits_its_config(entry):
    image = save("photo.png", noise(64, 80))
    by_name = load_model(entry["Name"])
    with_config = load_model(entry["Name"], config=REPO / entry["Config"])
    np.testing.assert_array_equal(by_name(image), with_config(image))
    assert by_name.classes[:2] == ["sky", "building"]


def test_the_zoo_is_small_and_its_index_is_whole():
    files = list((REPO / "zoo").glob("*.safetensors"))
    assert {file.stem for file in files} == {entry["Name"] for entry in zoo_models()}
    assert len(files) == 3 and sum(file.stat().st_size for file in files) <= 40e6
    for metafile in mmengine.load(REPO / "model-index.yml")["Import"]:
        for entry in mmengine.load(REPO / metafile)["Models"]:
            assert Path(REPO, entry["Config"]).is_file()
