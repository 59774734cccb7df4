"""How images reach a GPU: loader workers, crops drawn there, and batches of like sizes."""

import os
import pickle
import random

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from simulated_gpu import simulate
from support import block_folder, blocks, cli, save, train

from mmseg_moe import load_model
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.test import build_test_runner
from mmseg_moe.autoconfig import speed
from mmseg_moe.engine import loader_defaults
from mmseg_moe.engine.fast_step.step import as_samples
from mmseg_moe.engine.loops import device_crops
from mmseg_moe.engine.loops.device_crops import DeviceCrops
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.ops.batching import map_in_batches
from mmseg_moe.utils import machine


@pytest.mark.parametrize(
    ("cores", "variables", "expected"),
    [
        (6, {}, 6),
        (16, {"LOCAL_WORLD_SIZE": "4"}, 4),
        (2, {"LOCAL_WORLD_SIZE": "4"}, 1),
        (64, {"SLURM_CPUS_PER_TASK": "5"}, 5),
        (20, {"SLURM_CPUS_PER_TASK": "20", "LOCAL_WORLD_SIZE": "4"}, 5),
        (8, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 8),
        (64, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 16),
    ],
)
def test_cores_are_the_jobs_share_of_the_machine(monkeypatch, cores, variables, expected):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    monkeypatch.setattr(os, "environ", variables)
    assert machine.available_cores() == expected


def test_a_gpus_loader_gets_workers_unless_the_config_says_how_many(monkeypatch):
    def filled(device, **loader):
        monkeypatch.setattr(loader_defaults, "get_device", lambda: device)
        return loader_defaults.with_loader_defaults(loader, training=True)

    monkeypatch.setattr(loader_defaults, "available_cores", lambda: 3)
    assert filled("cuda")["num_workers"] == 2 and filled("cuda")["pin_memory"]
    assert filled("cuda", num_workers=0) == filled("cpu") == dict(num_workers=0)
    assert filled("cpu", persistent_workers=True)["num_workers"] == 1


def test_a_packed_batch_arrives_as_it_left():
    def item(height):
        labels = PixelData(data=torch.randint(9, (1, height, 5)))
        sample = SegDataSample(gt_sem_seg=labels, metainfo=dict(img_shape=(height, 5)))
        image = torch.randint(256, (height, 5, 3), dtype=torch.uint8).permute(2, 0, 1)
        return dict(
            inputs=image, data_samples=sample, scalar=torch.tensor(0.5), none=torch.empty(0)
        )

    items = [item(3), item(7)]
    packed = pickle.loads(pickle.dumps(loader_defaults.PackedBatch(items)))
    got, sent = packed.unpack(packed.buffer), pseudo_collate(items)
    for ours, theirs in zip(got.pop("data_samples"), sent.pop("data_samples"), strict=True):
        assert ours.img_shape == theirs.img_shape
        assert torch.equal(ours.gt_sem_seg.data, theirs.gt_sem_seg.data)
    torch.testing.assert_close(got, sent)


@pytest.fixture
def plan(monkeypatch):
    simulate(monkeypatch)
    assert cli("init --backbone tiny --out my.py", block_folder(size=96)) == 0
    options = {"train_dataloader.dataset.pipeline.2.window": 40, "log_level": "ERROR"}
    options.update({"train_dataloader.num_workers": 0, "default_hooks.report": None})
    return load_config("my.py", max_iters=6, cfg_options=options)


def crops_from(cfg, step):
    runner = build_runner(cfg)
    runner.train_loop._iter = step
    crops = DeviceCrops.if_possible(runner, runner.train_dataloader, 100)
    return crops.batches(runner.train_loop.seek_sampler(), step)


def test_crops_drawn_on_the_device_are_like_the_pipelines(plan):
    def statistics(batches):
        rows = []
        for batch in (next(batches) for _ in range(50)):
            for image, sample in zip(batch["inputs"], batch["data_samples"], strict=True):
                image, labels = image.float().cpu(), sample.gt_sem_seg.data[0].cpu()
                assert image.shape == (3, 40, 40) and 0 <= image.min() <= image.max() <= 255
                agree = ((image[2] - image[1] > 60) == (labels == 1)).float().mean()
                borders = (labels[:, 1:] != labels[:, :-1]).sum() / 40
                rows.append([agree, borders, image.mean(), (labels == 2).float().mean()])
        return np.mean(rows, 0)

    drawn = statistics(crops_from(plan, 0))
    assert drawn[0] > 0.97
    assert drawn == pytest.approx(statistics(iter(build_runner(plan).train_dataloader)), rel=0.15)


def test_a_steps_crops_are_the_same_after_a_resume(plan):
    unbroken = crops_from(plan, 0)
    third = [next(unbroken) for _ in range(3)][-1]
    torch.testing.assert_close(next(crops_from(plan, 2))["inputs"], third["inputs"])


@pytest.mark.parametrize("memory", [1e9, 1e4])
def test_images_are_streamed_when_they_do_not_fit(plan, monkeypatch, memory):
    monkeypatch.setattr(device_crops, "memory_for_images", lambda: memory)
    notes = train(plan).train_loop.notes
    assert ("Crops" in notes) == (memory == 1e9) and notes["Step"].startswith("a CUDA graph")


@pytest.mark.parametrize("seed", range(5))
def test_batches_have_one_size_and_results_keep_their_order(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([(100, 200), (200, 100), (600, 600)]) for _ in range(60)]

    def run(indices):
        (size,) = {sizes[index] for index in indices}
        assert len(indices) == 1 or len(indices) * size[0] * size[1] <= 2**18
        if len(indices) > 4:
            raise torch.cuda.OutOfMemoryError
        batch_sizes.append(len(indices))
        return [-index for index in indices]

    batch_sizes = []
    assert map_in_batches(run, sizes, torch.device("cpu")) == [-index for index in range(60)]
    assert max(batch_sizes) == 4


def test_batched_scoring_and_prediction_give_the_labels_of_one_at_a_time(trained, monkeypatch):
    simulate(monkeypatch)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    images = []
    for seed in range(11):
        image, labels = (part[: 40 + 8 * (seed % 3), : 50 + seed % 2] for part in blocks(seed))
        images.append(save(f"data/images/val/{seed}.png", image))
        save(f"data/masks/val/{seed}.png", labels)

    def score(loop):
        cfg = type(trained)(trained.to_dict())
        cfg.update(work_dir=loop, test_cfg=dict(type=loop))
        cfg.test_dataloader.dataset.data_root = "data"
        cfg.model.data_preprocessor.test_cfg = dict(size_divisor=4)
        runner, passes = build_test_runner(cfg, trained.work_dir), []
        runner.model.backbone.register_forward_hook(lambda *_: passes.append(None))
        return runner.test(), len(passes)

    (batched, few), (single, many) = score("BatchedTestLoop"), score("TestLoop")
    assert batched == pytest.approx(single, abs=0.02) and (few, many) == (4, 11)
    model = load_model(trained.work_dir)
    for together, path in zip(model(images), images, strict=True):
        assert (together != model(path)).sum() <= 1  # a tie


def test_the_plan_times_the_fast_step(plan, monkeypatch):
    model = revert_sync_batchnorm(MODELS.build(plan.model)).to(get_device())
    crops = torch.rand(2, 3, 32, 32, device=get_device())
    passes = []
    model.backbone.register_forward_hook(lambda *_: passes.append(None))
    monkeypatch.setattr(speed, "_seconds", lambda job, *_: (passes.clear(), job(), len(passes))[2])
    samples = as_samples(crops[:, :1].long())
    assert speed._gpu_step_seconds(model, crops, samples) == 0  # no Python ran
