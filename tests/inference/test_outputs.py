import errno
import json
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmseg.apis import MMSegInferencer, inference_model, init_model
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from support import REPO, blocks, cli, noise, run, save, scanned

from mmseg_moe import load_model
from mmseg_moe.datasets.class_mapping import map_classes
from mmseg_moe.datasets.mask_decoder import MaskDecoder
from mmseg_moe.inference.polygons import CocoFile, write_labelme
from mmseg_moe.inference.predictor import Prediction, Predictor
from mmseg_moe.ops import banded_logits
from mmseg_moe.ops.sliding_windows import SlidingWindows
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization import label_maps
from mmseg_moe.visualization.label_maps import blend, overlay


@pytest.fixture(scope="module")
def model(planned):
    return load_model(planned / "run", device="cpu")


def test_every_kind_of_input_gives_the_same_labels(model):
    image = blocks(50)[0][:, :42]
    tensor, expected = torch.from_numpy(image.copy()).permute(2, 0, 1), model(image)
    sources = [
        save("a.png", image),
        "a.png",
        Image.fromarray(image),
        Image.fromarray(image).convert("RGBA"),
    ]
    sources += [tensor, tensor / 255, tensor.float(), tensor.numpy(), image / 255]
    assert all((labels == expected).all() for labels in model(sources))
    assert [labels.shape for labels in model([image, image[:30], image[..., 0]])] == [
        (56, 42),
        (30, 42),
        (56, 42),
    ]
    assert len(model(torch.stack([tensor] * 3))) == 3 and model([]) == []
    probabilities = model.probabilities(image)
    assert (probabilities.argmax(0) == expected).all() and np.allclose(
        probabilities.sum(0), 1, atol=1e-5
    )


@pytest.mark.parametrize(
    "source", [None, torch.randn(3, 9, 9), np.zeros((0, 4, 3)), np.zeros((9, 9, 5), np.uint8)]
)
def test_bad_inputs(model, source):
    with pytest.raises(InputError):
        model(source)


@pytest.mark.parametrize("size", [(1, 3000), (3000, 2)])
def test_a_very_thin_image(size):
    assert load_model("fcn-ahfa_r18_camvid")(noise(*size)).shape == size


@pytest.mark.parametrize("source", ["planned", "moe-spnet-plus_r18_camvid"])
def test_mmsegs_apis_give_the_same_labels(source, planned):
    files = (
        str(REPO / "configs/moe_spnet/r18_camvid_plus.py"),
        str(REPO / f"zoo/{source}.safetensors"),
    )
    if source == "planned":
        files = str(planned / "run/config.py"), str(planned / "run/iter_45.pth")
    turned = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    path = str(save("a.jpg", blocks(3)[0][:40], xmp=turned))
    expected, hosted = load_model(files[1], device="cpu")(path), init_model(*files, device="cpu")
    assert (inference_model(hosted, path).pred_sem_seg.data[0].numpy() == expected).mean() > 0.999
    assert (MMSegInferencer(*files, device="cpu")(path)["predictions"] == expected).mean() > 0.999


def test_only_an_unedited_result_of_the_same_image_is_replaced(trained, capsys):
    save("monday/a.png", noise())
    save("tuesday/a.png", noise(seed=1))
    assert (
        cli("predict --out o", trained.work_dir, "monday")
        == cli("predict --out o", trained.work_dir, "monday")
        == 0
    )
    assert cli("predict --out o", trained.work_dir, "tuesday") == 1
    assert "another input" in capsys.readouterr().err
    mask, text = Image.open("o/masks/a.png"), PngInfo()
    text.add_text(*next(iter(mask.text.items())))
    mask.paste(9, (0, 0, 4, 4))
    edited = save("o/masks/a.png", mask, pnginfo=text).read_bytes()
    assert cli("predict --out o", trained.work_dir, "monday") == 1
    assert (
        "has been edited" in capsys.readouterr().err
        and Path("o/masks/a.png").read_bytes() == edited
    )


def test_running_out_of_memory_on_one_image_does_not_end_the_batch(trained, monkeypatch, capsys):
    predict = Predictor.predict

    def fussy(self, prepared):
        if any(item.raster.name.endswith("b.png") for item in prepared):
            raise RuntimeError("DefaultCPUAllocator: not enough memory")
        return predict(self, prepared)

    monkeypatch.setattr(Predictor, "predict", fussy)
    assert (
        cli("predict --out o", trained.work_dir, *(save(f"{n}.png", noise()) for n in "abc")) == 1
    )
    assert (
        sorted(os.listdir("o/masks")) == ["a.png", "c.png"]
        and "b.png: it could not" in capsys.readouterr().err
    )
    assert cli("predict --out o --device gpu", trained.work_dir, "a.png") == 1
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "name"),
    [("publish --out o {}", "model.safetensors"), ("predict --out o {} a.png", "a.png")],
)
def test_a_full_disk_names_the_file(line, name, trained, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save("a.png", noise())
    monkeypatch.setattr(os, "fsync", full)
    assert cli(line.format(trained.work_dir)) == 1
    assert f"{name}: No space left" in capsys.readouterr().err and not list(Path("o").rglob("*.*"))


@pytest.mark.parametrize("form", ["coco", "labelme"])
@pytest.mark.parametrize("seed", range(8))
def test_polygons_read_back_as_the_masks(seed, form):
    rng, classes = (
        np.random.default_rng(seed),
        [["background", "a", "b"], ["sky", "road", "car"]][seed % 2],
    )
    speckle = rng.choice(3, (30, 40), p=[0.1, 0.75, 0.15]).astype(np.uint8)
    masks = [speckle, speckle[:10, :14].repeat(3, 0).repeat(3, 1)]
    coco = CocoFile(Output("data/polygons.json"), classes)
    for number, mask in enumerate(masks):
        image = save(f"data/{number}.png", noise(*mask.shape, number))
        coco.add(Prediction(mask, np.ones(mask.shape)), image.name)
        if form == "labelme":
            write_labelme(mask, classes, image, Output(f"data/labelme/{number}.json", "a photo"))
    if form == "coco":
        coco.write()
    data = scanned("data")
    class_map = map_classes(data.scan)
    coding = MaskDecoder.from_values(class_map.values, class_map.classes)
    assert form == "labelme" or class_map.classes == classes
    for item, mask in zip(data.scan.samples, masks, strict=True):
        labels = coding.decode(item.sample.label.read(item.size, "auto"))
        assert (
            item.model_labelled
            and (np.array(class_map.classes)[labels] == np.array(classes)[mask]).all()
        )


def test_predicted_polygons_can_be_trained_on(planned):
    shutil.copytree(planned / "data/images/train", "photos")
    for _ in range(2):
        assert cli("predict --out out --polygons coco", planned / "run", "photos") == 0
    assert (
        "Model-labelled" in json.loads(Path("out/polygons.json").read_text())["info"]["description"]
    )
    shutil.copy("out/polygons.json", "photos")
    assert cli("train photos --backbone tiny --max-iters 1") == 0


def test_a_video(planned, model):
    encoder = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (56, 56))
    for seed in range(5):
        encoder.write(blocks(seed)[0][..., ::-1].copy())
    encoder.release()
    Path("broken.mp4").write_text("no video")
    assert cli("predict --out out", planned / "run", "clip.avi") == 0
    assert cli("predict --out out", planned / "run", "broken.mp4", "clip.avi") == 1
    source, result = cv2.VideoCapture("clip.avi"), cv2.VideoCapture("out/overlays/clip.mp4")
    assert (result.get(cv2.CAP_PROP_FRAME_COUNT), result.get(cv2.CAP_PROP_FPS)) == (5, 10)
    for number in range(5):
        labels = np.asarray(Image.open(f"out/masks/clip/{number:06}.png"))
        assert (labels == model(source.read()[1][..., ::-1])).mean() > 0.999


def test_blended_windows_leave_no_seam():
    def run_window(down, across):
        return banded_logits.stored(torch.full((1, 1, 64), across.start / 48))

    def steps(blend):
        line = (
            SlidingWindows(0, (1, 64), (1, 48), blend)
            .rows(run_window, 1, 160, 1)
            .read(0, 1)
            .flatten()
        )
        assert (line[0], line[-1]) == (0, 2)
        return line.diff().abs().max()

    assert steps(True) == pytest.approx(1 / 16) and steps(False) == 0.5


def test_an_overlay_has_a_legend_in_a_font_with_the_letters(monkeypatch):
    image, labels = blocks(0, 200)
    palette = [[10, 20, 200], [250, 0, 250], [0, 250, 250]]
    picture = overlay(image.copy(), labels, ["sky", "道路", "car"], palette)
    assert (picture[:170] == blend(image, labels, palette)[:170]).all()
    assert all((picture[170:] == colour).all(2).sum() > 50 for colour in palette)
    assert label_maps.text_and_font("улица", 1)[0] == "улица"
    monkeypatch.setattr(label_maps, "_installed", list)
    assert label_maps.text_and_font("道路", 7)[0] == "class 7"


def test_a_published_model_has_a_card_and_may_leave_out_its_backbone(
    planned, vit, model, monkeypatch, capsys
):
    assert cli("publish --out whole --terms CC0 --credit", "<b>Us</b>", planned / "run") == 0
    card = Path("whole/README.md").read_text()
    assert all(
        text in card
        for text in ("| 1 | red |", "CC0", r"\<b\>Us", "10 images", "mIoU", "load_model('whole')")
    )
    assert str(planned) not in card and cli("publish whole --out thin --without-backbone") == 1

    shutil.copy(vit / "model.safetensors", "hub.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: "hub.safetensors")
    monkeypatch.setattr(
        "mmseg_moe.deploy.publish.PINNED", dict(tiny=f"me/tiny@{'a' * 40}", other="no")
    )
    monkeypatch.setattr(
        "mmseg_moe.deploy.publish.ARCHS", dict(tiny=dict(width=16), other=dict(width=32))
    )
    assert cli("publish whole --out thin --without-backbone") == 0
    assert b"vit.encoder" not in Path("thin/model.safetensors").read_bytes()
    assert (load_model("thin", device="cpu")(blocks(1)[0]) == model(blocks(1)[0])).all()
    with open("hub.safetensors", "rb+") as file:
        file.seek(-4, 2)
        file.write(b"\1\1\1\1")
    with pytest.raises(InputError, match="is not the backbone"):
        load_model("thin")


@pytest.mark.parametrize("command", ["--help", "zoo"])
def test_help_and_zoo_import_no_torch(command):
    result = run(
        sys.executable, "-X", "importtime", "-c", "import mmseg_moe_entry as e; e.main()", command
    )
    assert "torch" not in result.stderr and (
        "predict" in result.stdout or "camvid" in result.stdout
    )
