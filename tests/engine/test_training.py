import errno
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook
from PIL import Image
from support import tiny_config, train

import mmseg_moe
from mmseg_moe.apis.test import run_test as evaluate
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets import LoadSceneImage
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.utils.errors import InputError

BASELINE = dict(model__decode_head__gate=None)


class Interrupted(Exception):
    pass


class Spy(Hook):
    """Notes each step's rate, images and loss terms, and can interrupt the run."""

    priority = "LOWEST"

    def __init__(self, stop_at=None):
        self.steps, self.stop_at = [], stop_at

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.stop_at:
            raise Interrupted
        images = [Path(sample.img_path).name for sample in data_batch["data_samples"]]
        self.steps.append([runner.optim_wrapper.get_lr()["lr"][0], images])

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.steps[-1].append(sorted(outputs))


def spied(cfg, stop_at=None):
    runner, spy = build_runner(cfg), Spy(stop_at)
    runner.register_hook(spy)
    try:
        runner.train()
    except Interrupted:
        assert stop_at is not None
    return runner, spy.steps


def test_two_stages_restart_the_schedule_and_add_the_expert_terms(scenes):
    runner, steps = spied(tiny_config(scenes, "run", param_scheduler__warmup=0))
    poly = [5e-3 * (1 - step / 4) ** 0.9 for step in range(4)]
    assert [step[0] for step in steps] == pytest.approx(poly + [rate / 2 for rate in poly])
    assert ["decode.loss_expert3" in step[2] for step in steps] == [False] * 4 + [True] * 4
    assert runner.model.decode_head.mixture.gate.output.weight.any()


def test_stage_one_trains_exactly_the_baseline(scenes):
    first = train(tiny_config(scenes, "start", 1, **BASELINE))
    models = [
        spied(
            tiny_config(
                scenes,
                name,
                load_from=first.work_dir,
                train_dataloader__dataset__pipeline__2__prob=0.0,
                **options,
            ),
            stop_at=4,
        )[0].model.eval()
        for name, options in (("baseline", BASELINE), ("mixture", {}))
    ]
    image = torch.randn(1, 3, 48, 48)
    assert torch.equal(models[0](image), models[1](image))
    assert not models[1].decode_head.mixture.gate.output.weight.any()


def test_a_baseline_starts_stage_two_but_is_not_scored_as_a_mixture(scenes):
    train(tiny_config(scenes, "baseline", 2, **BASELINE))
    cfg = tiny_config(scenes, "mixture")
    with pytest.raises(InputError, match="missing: decode_head.mixture.gate.hidden.weight"):
        evaluate(cfg, "baseline")
    cfg.stage_two_from = "baseline"
    assert spied(cfg)[1] == spied(tiny_config(scenes, "unbroken"))[1][4:]


@pytest.mark.parametrize(("stop_at", "workers"), [(2, 0), (4, 0), (6, 0), (6, 1)])
def test_resuming_goes_on_with_the_same_stage_rate_and_data(scenes, stop_at, workers, monkeypatch):
    options = dict(
        default_hooks__checkpoint=dict(interval=1, max_keep_ckpts=1),
        train_dataloader=dict(num_workers=workers, persistent_workers=bool(workers)),
    )
    expected = spied(tiny_config(scenes, "whole", **options))[1]
    spied(tiny_config(scenes, "run", **options), stop_at)
    Path("run").rename("moved")
    loads, load = [], LoadSceneImage.transform
    monkeypatch.setattr(
        LoadSceneImage, "transform", lambda self, r: loads.append(r["img_path"]) or load(self, r)
    )
    cfg = tiny_config(
        scenes, "moved", resume=True, load_from="whole", randomness__seed=None, **options
    )
    assert spied(cfg)[1] == expected[stop_at:]
    assert sum("/train/" in path for path in loads) == (0 if workers else 2 * (8 - stop_at))
    assert [path.name for path in Path("moved").glob("iter*")] == ["iter_8.pth"]


def test_a_lengthened_run_stays_in_stage_two(scenes):
    train(tiny_config(scenes, "run", 4))
    longer = spied(tiny_config(scenes, "run", 12, resume=True))[1]
    early = dict(param_scheduler__switch_at=2 / 12)
    assert longer == spied(tiny_config(scenes, "whole", 12, **early))[1][4:]
    assert all("decode.loss_expert0" in step[2] for step in longer)


def test_a_new_run_does_not_overwrite_an_old_one(trained):
    before = {path: path.read_bytes() for path in Path(trained.work_dir).glob("*.p*")}
    with pytest.raises(InputError, match="--resume"):
        train(tiny_config(trained.train_dataloader.dataset.data_root, trained.work_dir))
    assert before == {path: path.read_bytes() for path in Path(trained.work_dir).glob("*.p*")}


def test_a_full_disk_leaves_the_last_checkpoint(scenes, monkeypatch):
    cfg = tiny_config(
        scenes,
        "run",
        resume=True,
        default_hooks__checkpoint=dict(type="CheckpointHook", interval=2, max_keep_ckpts=1),
    )
    spied(cfg, stop_at=3)

    def fill_disk(content, stream):
        stream.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_disk)
    with pytest.raises(InputError, match="No space left"):
        train(cfg)
    assert [path.name for path in Path("run").glob("*.pth*")] == ["iter_2.pth"]
    assert read_checkpoint("run").meta["iter"] == 2


def test_only_the_best_checkpoint_is_kept(scenes):
    cfg = tiny_config(
        scenes,
        "run",
        train_cfg__val_interval=2,
        default_hooks__checkpoint=dict(interval=2, save_best="aAcc", rule="greater"),
    )
    spied(cfg, stop_at=5)
    cfg.resume = True
    train(cfg)
    (best,) = Path("run").glob("best_*")
    logs = [path.read_text().splitlines() for path in Path("run").glob("*/vis_data/scalars.json")]
    scores = [json.loads(line)["aAcc"] for lines in logs for line in lines if "aAcc" in line]
    assert (
        len(scores) == 4
        and evaluate(cfg, best)["aAcc"] == max(scores) == evaluate(cfg, "run")["aAcc"]
    )


def test_a_diverging_run_stops_before_it_saves(scenes):
    options = dict(
        optim_wrapper__optimizer__lr=1e30,
        default_hooks__checkpoint=dict(interval=1, max_keep_ckpts=-1),
    )
    with pytest.raises(InputError, match="loss is (nan|inf)|no longer finite"):
        train(tiny_config(scenes, "run", **options))
    for path in Path("run").glob("*.pth"):
        assert all(tensor.isfinite().all() for tensor in read_checkpoint(path).state.values())


def test_test_reproduces_the_validation_figure(trained):
    (log,) = sorted(Path(trained.work_dir).glob("*/vis_data/scalars.json"))[:1]
    logged = [row for row in map(json.loads, log.read_text().splitlines()) if "mIoU" in row][-1]
    assert evaluate(trained, trained.work_dir)["mIoU"] == logged["mIoU"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(model__decode_head__num_classes=6), "num_classes=6 and the data has 5"),
        (dict(val_evaluator__ignore_index=0), "SceneParsingMetric takes it to be 0"),
        (dict(val_dataloader__dataset__mask_values=[(0, "sky")]), "val/0000.png: no class"),
    ],
)
def test_training_does_not_start_on_bad_data(scenes, options, message):
    with pytest.raises(InputError, match=message):
        train(tiny_config(scenes, "run", **options))
    assert not list(Path("run").glob("*.pth"))


def test_a_checkpoint_of_other_classes_is_refused_but_can_be_fine_tuned(trained, scenes):
    names = ["ground", "sky", "house", "tree", "ball"]
    with pytest.raises(InputError, match="was trained on the classes"):
        evaluate(
            tiny_config(scenes, "run", test_dataloader__dataset__metainfo__classes=names),
            trained.work_dir,
        )
    six = dict(classes=[*names, "kite"], palette=[])
    cfg = tiny_config(
        scenes,
        "run",
        fine_tune_from=trained.work_dir,
        model__decode_head__num_classes=6,
        train_dataloader__dataset__metainfo=six,
        val_dataloader__dataset__metainfo=six,
    )
    state, old = (
        spied(cfg, stop_at=0)[0].model.state_dict(),
        read_checkpoint(trained.work_dir).state,
    )
    changed = [key for key in old if not torch.equal(old[key], state[key])]
    assert changed == [key for key in old if ".score." in key or ".gate." in key]


@pytest.mark.parametrize("prefix", ["backbone.", None])
def test_pretrained_weights_must_arrive(trained, scenes, prefix):
    init = dict(type="Pretrained", checkpoint=trained.work_dir, prefix=prefix)
    cfg = tiny_config(scenes, "run", model__backbone__init_cfg=init)
    if prefix is None:
        with pytest.raises(InputError, match="no weights for: conv1.weight"):
            train(cfg)
    else:
        saved = read_checkpoint(trained.work_dir).state["backbone.conv1.weight"]
        assert torch.equal(spied(cfg, stop_at=0)[0].model.backbone.conv1.weight, saved)


def test_an_mmcls_address_gives_its_backbone(trained, scenes, monkeypatch):
    saved = read_checkpoint(trained.work_dir)
    monkeypatch.setattr("mmseg_moe.checkpoint.locate._download_once", lambda url: saved.path)
    init = dict(type="Pretrained", checkpoint="mmcls://mobilenet_v2")
    model = spied(tiny_config(scenes, "run", model__backbone__init_cfg=init), stop_at=0)[0].model
    assert torch.equal(model.backbone.conv1.weight, saved.state["backbone.conv1.weight"])


def test_tensorboard_shows_a_flat_gate(scenes):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    visualizer = dict(vis_backends=[dict(type="TensorboardVisBackend")])
    runner = train(
        tiny_config(scenes, "run", visualizer=visualizer, default_hooks__gate_monitor__interval=2)
    )
    runner.visualizer.close()
    log = events.EventAccumulator(str(Path(runner.log_dir, "vis_data"))).Reload()
    entropy = [event.value for event in log.Scalars("gate/entropy")]
    assert entropy[:2] == pytest.approx([1, 1]) and entropy[-1] < entropy[0]
    assert log.Scalars("gate/usage/rate 3")[0].value == 0.25 and log.Images("gate_weights.png")


def test_a_segmenter_learns(scenes):
    wider = dict(stem_channels=8, base_channels=8)
    cfg = tiny_config(scenes, "run", 200, model__backbone=wider, model__decode_head__in_channels=16)
    train(cfg)
    scores = evaluate(cfg, "run")
    assert scores["aAcc"] > 60 and scores["mIoU"] > 25  # one class everywhere: under 45 and 9


def test_early_stopping_says_why_and_saves_its_step(scenes, capsys):
    cfg = tiny_config(scenes, "run", 20, train_cfg__val_interval=3)
    cfg.custom_hooks = [dict(type="EarlyStoppingHook", monitor="mIoU", min_delta=99, patience=1)]
    cfg.log_level = "INFO"
    assert train(cfg).iter == 6
    said = capsys.readouterr().out
    assert "did not improve" in said
    assert "ends the run at step 6" in said
    assert read_checkpoint("run/iter_6.pth").meta["iter"] == 6


def test_a_run_by_epochs_ends(scenes):
    cfg = tiny_config(scenes, "run")
    cfg.train_cfg = dict(by_epoch=True, max_epochs=2)
    cfg.update(param_scheduler=None, custom_hooks=[])
    assert train(cfg).iter == 12


def test_the_validation_loss_is_the_cross_entropy(trained, scenes):
    model = mmseg_moe.load_model(trained.work_dir, exact=True)
    losses = []
    for path in (scenes / "images/val").iterdir():
        labels = np.asarray(Image.open(scenes / "masks/val" / path.name))
        right = np.take_along_axis(model.probabilities(path), labels[None].astype(int), 0)
        losses.append(-np.log(right[0, ::8, ::8]))
    logged = read_checkpoint(trained.work_dir).meta["scores"]["val_loss"]
    assert logged == pytest.approx(np.mean(losses), abs=1e-3)
