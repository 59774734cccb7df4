from pathlib import Path

import mmengine
import numpy as np
import pytest
from mmseg.apis import inference_model, init_model
from support import REPO, noise, save

from mmseg_moe import load_model
from mmseg_moe.data.drawn_scenes import CLASSES, PALETTE
from mmseg_moe.errors import InputError
from mmseg_moe.inference.publish import publish
from mmseg_moe.weights import locate_checkpoint
from mmseg_moe.zoo import zoo_models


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
