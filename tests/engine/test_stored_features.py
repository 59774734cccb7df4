import os
import shutil
from pathlib import Path

import pytest
import torch
from support import block_folder, blocks, cli, plan_as_on, save

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.engine.loops.feature_store import FeatureStore
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.models.backbones.dinov2 import PublishedViT


@pytest.fixture
def passes(vit, monkeypatch):
    """Writes ``my.py``, and lists the backbone's passes from then on."""
    plan_as_on("cpu", monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    assert cli("init --out my.py --backbone", vit, block_folder(train=4, val=2)) == 0
    seen, compute = [], PublishedViT.compute
    monkeypatch.setattr(PublishedViT, "compute", lambda self, x: seen.append(x) or compute(self, x))
    return seen


def train(work_dir, *more):
    quiet = "default_hooks.report=None default_hooks.gate_monitor=None train_cfg.views=8"
    quiet += " default_hooks.detail=None default_hooks.familiarity=None"
    return cli(f"train my.py --max-iters 6 --work-dir {work_dir} --cfg-options {quiet}", *more)


def test_the_backbone_runs_once_for_each_view_until_its_pixels_change(passes):
    assert train("first") == 0 and len(passes) == 8 + 2
    assert train("second") == 0 and len(passes) == 10
    shutil.copy("data/masks/val/val0.png", "data/masks/train/train0.png")
    assert train("relabelled") == 0 and len(passes) == 10
    first, relabelled = (read_checkpoint(f"{n}/iter_6.pth").state for n in ("first", "relabelled"))
    assert not all(map(torch.equal, first.values(), relabelled.values()))
    save("data/images/train/train0.png", blocks(99)[0])
    assert train("third") == 0 and len(passes) == 10 + 2


def test_damaged_entries_and_a_small_store_only_cost_time(passes, monkeypatch):
    train("first")
    entries = list(Path("cache/mmseg-moe/features").iterdir())
    size = max(entry.stat().st_size for entry in entries)
    for entry in entries:
        os.truncate(entry, 100)
    assert train("second") == 0
    torch.testing.assert_close(
        *(read_checkpoint(f"{n}/iter_6.pth").state for n in ("first", "second"))
    )
    monkeypatch.setenv("MMSEG_MOE_STORE_GB", str(3 * size / 1e9))
    assert train("third") == 0
    assert sum(entry.stat().st_size for entry in FeatureStore().folder.iterdir()) <= 3 * size


def batches(step):
    runner = build_runner(
        load_config("my.py", cfg_options={"train_cfg.crop": 99, "train_cfg.relight": 0})
    )
    loop = runner.train_loop
    runner.model.init_weights()
    loop._iter = step
    return runner.model, loop.batches()


def test_a_steps_batch_is_the_same_after_a_resume(passes):
    unbroken = batches(0)[1]
    third = [next(unbroken) for _ in range(3)][-1]
    again = next(batches(2)[1])
    torch.testing.assert_close(
        [again[key] for key in ("inputs", "features")],
        [third[key] for key in ("inputs", "features")],
    )


def test_a_crops_features_belong_to_its_pixels_and_labels(passes, monkeypatch):
    def mean_colours(self, image):
        return torch.nn.functional.avg_pool2d(image, 14).permute(0, 2, 3, 1)

    monkeypatch.setattr(PublishedViT, "compute", mean_colours)
    model, stream = batches(0)
    for batch in (next(stream) for _ in range(4)):
        images = model.data_preprocessor(batch, training=True)["inputs"]
        torch.testing.assert_close(
            batch["features"][0].float(), mean_colours(None, images).cpu(), atol=0.02, rtol=0
        )
        red = torch.stack([sample.gt_sem_seg.data[0] for sample in batch["data_samples"]]) == 1
        assert ((images[:, 0] - images[:, 1] > 1).cpu() == red.cpu()).float().mean() > 0.95
