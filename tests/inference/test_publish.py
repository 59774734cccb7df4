import numpy as np
import pytest
from mmseg.apis import inference_model, init_model
from support import noise

from mmseg_moe import load_model
from mmseg_moe.checkpoint import locate_checkpoint
from mmseg_moe.datasets.synthetic import CLASSES, PALETTE
from mmseg_moe.deploy.publish import publish
from mmseg_moe.utils.errors import InputError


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
