"""The fast step, on a GPU if there is one, and otherwise on a simulated graph."""

import json
import random
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from simulated_gpu import simulate
from support import tiny_config

from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.engine.fast_step import step as fast_step
from mmseg_moe.engine.fast_step.step import GradientSum
from mmseg_moe.engine.optimizers.fast_optim_wrapper import can_fuse, fused_groups
from mmseg_moe.engine.runner import build_runner
from mmseg_moe.utils.errors import InputError

GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")
PLAIN = dict(train_cfg__type="ResumableTrainLoop")
STOCK_HEAD = dict(type="FCNHead", in_channels=8, channels=8, num_classes=5, dropout_ratio=0.3)


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    simulate(monkeypatch)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def config(scenes, work_dir, steps=8, **options):
    """With SGD, which does not magnify rounding as Adam does, and with no random flips."""
    cfg = tiny_config(scenes, work_dir, steps, train_dataloader__dataset__pipeline__2__prob=0.0)
    cfg.optim_wrapper.optimizer = dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=0.1)
    cfg.merge_from_dict({key.replace("__", "."): value for key, value in options.items()})
    return cfg


class AtEachStep(Hook):
    def __init__(self, action):
        self.action = action

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.action(runner, data_batch)


def trained(cfg, at_each_step=None, change=None):
    runner = build_runner(cfg)
    if at_each_step:
        runner.register_hook(AtEachStep(at_each_step))
    if change:
        change(runner.model)
    runner.train()
    return runner


def losses(runner):
    return runner.message_hub.get_scalar("train/loss").data[0].tolist()


def assert_same_training(fast, plain):
    assert losses(fast) == pytest.approx(losses(plain), rel=2e-3)
    torch.testing.assert_close(
        fast.model.state_dict(), plain.model.state_dict(), atol=1e-3, rtol=1e-2
    )


def step_of(runner):
    return runner.train_loop.notes["Step"]


@pytest.mark.parametrize(
    "options",
    [
        dict(train_cfg__val_interval=3),
        dict(optim_wrapper__accumulative_counts=3),
        dict(optim_wrapper__clip_grad=dict(max_norm=0.5)),
    ],
    ids=["validation", "accumulation", "clipping"],
)
def test_it_trains_as_the_plain_step_does_through_both_stages(scenes, options):
    passes = []

    def count_passes(model):
        model.backbone.register_forward_hook(lambda *_: passes.append(None))

    at_step = []
    fast = trained(
        config(scenes, "fast", **options), lambda *_: at_step.append(len(passes)), count_passes
    )
    assert step_of(fast).startswith("a CUDA graph on 48×48 crops")
    assert "too short" in step_of(fast) or torch.__version__ < "2.5"
    assert at_step[1] == at_step[2] and at_step[6] == at_step[7]  # no Python ran
    assert at_step[5] > at_step[4]  # the second stage is recorded anew
    assert fast.model.decode_head.mixture.gate.output.weight.any()
    assert_same_training(fast, trained(config(scenes, "plain", **options, **PLAIN)))


def test_one_setting_gives_it_to_mmsegs_own_model_and_runner(scenes):
    def run(name, loop):
        cfg = config(scenes, name, train_cfg__type=loop, custom_hooks=[])
        cfg.model.update(type="EncoderDecoder", auxiliary_head=STOCK_HEAD)
        cfg.model.decode_head = STOCK_HEAD
        del cfg.model["channels_last"]
        cfg.default_hooks = dict(checkpoint=None)
        runner = Runner.from_cfg(cfg)
        runner.train()
        return runner

    fast = run("fast", "FastTrainLoop")
    assert step_of(fast).startswith("a CUDA graph")
    assert_same_training(fast, run("plain", "IterBasedTrainLoop"))


def test_small_crops_are_padded_and_a_larger_one_is_not_cut(scenes):
    def resize(pad_to):
        def action(runner, batch):
            for index, sample in enumerate(batch["data_samples"]):
                image, labels = batch["inputs"][index], sample.gt_sem_seg.data
                if runner.iter == 2:
                    image, labels = image.repeat(1, 1, 2), labels.repeat(1, 1, 2)
                else:
                    image, labels = image[:, : 30 + index], labels[:, : 30 + index]
                del sample.gt_sem_seg.data
                batch["inputs"][index], sample.gt_sem_seg.data = image, labels
            if pad_to:
                preprocessor = runner.model.data_preprocessor
                preprocessor.size, preprocessor.size_divisor = pad_to, None

        return action

    options = dict(model__data_preprocessor__pad_val=0.5)
    fast = trained(config(scenes, "fast", **options), resize(None))
    plain = trained(config(scenes, "plain", **options, **PLAIN), resize((48, 48)))
    assert_same_training(fast, plain)


@pytest.mark.parametrize("every_step", [False, True])
def test_a_hook_that_changes_the_model_is_followed(scenes, every_step):
    def change(runner, batch):
        if every_step or runner.iter == 2:
            runner.model.decode_head.loss_decode[0].loss_weight = 1 / (1 + runner.iter)
        if runner.iter == 5:
            runner.model.backbone.conv1.requires_grad_(False)

    fast = trained(config(scenes, "fast", 12), change)
    assert_same_training(fast, trained(config(scenes, "plain", 12, **PLAIN), change))
    assert fast.train_loop.fast_step._uses_graph != every_step


def waits(module, inputs, output):
    return output * bool(output.abs().sum())


def draws_on_the_cpu(module, inputs, output):
    return output * (1 + 0 * random.random())


def counts_its_calls(module, inputs, output):
    module.calls = getattr(module, "calls", 0) + 1


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        (waits, "the model waits for the GPU"),
        (draws_on_the_cpu, "the model draws random numbers on the CPU"),
        (counts_its_calls, "the model changes its own attributes"),
        pytest.param(lambda *_: torch.cuda.synchronize(), "", marks=needs_gpu, id="broken capture"),
    ],
)
def test_a_model_that_cannot_be_recorded_takes_the_plain_step(scenes, hook, reason):
    def change(model):
        model.backbone.conv1.register_forward_hook(hook)

    dropout = dict(model__decode_head__dropout_ratio=0.2)
    runner = trained(config(scenes, "fast", **dropout), change=change)
    assert step_of(runner).startswith(f"plain, because {reason}")
    assert_same_training(runner, trained(config(scenes, "plain", **dropout, **PLAIN)))


def test_the_plan_says_why_the_step_is_plain(scenes, capsys):
    sampler = dict(type="OHEMPixelSampler", min_kept=100)
    trained(config(scenes, "run", 2, model__decode_head__sampler=sampler, log_level="INFO"))
    assert "Step       plain, because a head has a pixel sampler" in capsys.readouterr().out
    assert "pixel sampler" in Path("run/plan.json").read_text()


def test_a_wrong_gradient_in_one_layer_fails_the_check(scenes, monkeypatch):
    capture, name = fast_step.capture, "backbone.layer1.0.conv1.weight"

    def faulty_capture(function, model):
        def faulty():
            result = function()
            result.gradients[name].mul_(2)
            return result

        return capture(faulty, model)

    monkeypatch.setattr(fast_step, "capture", faulty_capture)
    assert step_of(trained(config(scenes, "run", 2))).endswith(f"from the plain one in {name}")


@pytest.mark.skipif(torch.__version__ < "2.5", reason="needs torch 2.5")
def test_without_a_compiler_the_graph_is_kept(scenes, monkeypatch):
    @contextmanager
    def compiled(blocks):
        if blocks:
            raise RuntimeError("No working C compiler")
        yield

    monkeypatch.setattr(fast_step, "compiled", compiled)
    step = step_of(trained(config(scenes, "run", 2, train_cfg__compile=True)))
    assert step.startswith("a CUDA graph") and "No working C compiler" in step


@needs_gpu
def test_compiled_blocks_train_the_same_and_leave_the_model_as_it_was(scenes):
    fast = trained(config(scenes, "fast", train_cfg__compile=True))
    assert step_of(fast).endswith("blocks are compiled")
    assert not any("forward" in vars(module) for module in fast.model.modules())
    assert_same_training(fast, trained(config(scenes, "plain", **PLAIN)))


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
@pytest.mark.parametrize("first_loop", ["FastTrainLoop", "ResumableTrainLoop"])
def test_a_resumed_run_ends_with_the_unbroken_runs_weights(scenes, first_loop, optimizer):
    def run(name, **options):
        cfg = config(scenes, name, **options)
        cfg.default_hooks.checkpoint.update(interval=3, max_keep_ckpts=-1)
        if optimizer == "AdamW":
            cfg.optim_wrapper.optimizer = dict(type="AdamW", lr=1e-3, eps=1e-3)
        return trained(cfg)

    whole = run("run", train_cfg__type=first_loop).model.state_dict()
    for path in Path("run").glob("*.pth"):
        if path.name != "iter_3.pth":
            path.unlink()
    resumed = run("run", resume=True)
    assert step_of(resumed).startswith("a CUDA graph") and len(losses(resumed)) == 5
    torch.testing.assert_close(resumed.model.state_dict(), whole, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize("from_step", [0, 3])
def test_when_memory_runs_out_the_batch_is_split(scenes, from_step):
    limit = dict(images=99 if from_step else 2)

    def small_memory(module, inputs):
        if len(inputs[0]) > limit["images"] and module.training:
            raise torch.cuda.OutOfMemoryError

    def shrink(runner, batch):
        if runner.iter == from_step:
            limit["images"] = 2

    # With fixed statistics and equally many labelled pixels, the parts add up to the whole.
    options = dict(
        train_dataloader__batch_size=6,
        model__backbone__norm_eval=True,
        model__decode_head__norm_cfg=None,
    )
    split = trained(
        config(scenes, "split", **options),
        shrink,
        lambda model: model.backbone.register_forward_pre_hook(small_memory),
    )
    assert split.train_loop.fast_step.part_size == 2
    assert_same_training(split, trained(config(scenes, "whole", **options, **PLAIN)))


@pytest.mark.parametrize("loop", ["FastTrainLoop", "ResumableTrainLoop"])
def test_a_loss_that_is_not_finite_never_reaches_a_checkpoint(scenes, loop, monkeypatch):
    monkeypatch.setattr(
        "mmseg_moe.engine.loops.resumable_loop._OutputsInTransit.has_arrived", lambda _: False
    )

    def stray_label(runner, batch):
        if runner.iter == 4:  # the weights stay finite, so only the loss shows it
            batch["data_samples"][0].gt_sem_seg.data[0, 0, 0] = 77

    cfg = config(scenes, "run", train_cfg__type=loop, default_hooks__checkpoint__interval=3)
    with pytest.raises(InputError, match="loss is nan at iteration 5"):
        trained(cfg, stray_label)
    assert read_checkpoint("run").meta["iter"] == 3


def test_late_losses_are_all_in_the_log(scenes, monkeypatch):
    def logged(name):
        trained(config(scenes, name, default_hooks__logger__interval=4))
        (path,) = Path(name).glob("*/vis_data/scalars.json")
        rows = map(json.loads, path.read_text().splitlines())
        return [row["loss"] for row in rows if "loss" in row]

    prompt = logged("prompt")
    monkeypatch.setattr(
        "mmseg_moe.engine.loops.resumable_loop._OutputsInTransit.has_arrived", lambda _: False
    )
    assert logged("late") == pytest.approx(prompt, rel=1e-3) and len(prompt) == 2


@needs_gpu
@pytest.mark.parametrize("loop", ["FastTrainLoop", "ResumableTrainLoop"])
def test_nothing_stops_the_gpu_between_logs(scenes, loop):
    def forbid_waits(runner, batch):
        torch.cuda.set_sync_debug_mode("error" if 10 <= runner.iter < 14 else "default")

    options = dict(
        default_hooks__logger__interval=16,
        default_hooks__report=dict(type="ReportHook", _delete_=True),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            runner = trained(
                config(scenes, "run", 16, train_cfg__type=loop, **options), forbid_waits
            )
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert len(losses(runner)) == 16


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_fused_groups_take_the_same_steps_in_few_groups(kind):
    def run(fuse):
        torch.manual_seed(0)
        parameters = [torch.randn(3, 2, requires_grad=True) for _ in range(6)]
        groups = [dict(params=[p], lr=0.1 * (1 + n % 2)) for n, p in enumerate(parameters)]
        momentum = dict(momentum=0.9) if kind is torch.optim.SGD else {}
        optimizer = kind(groups, lr=1, weight_decay=0.1, **momentum)
        if not can_fuse(optimizer):
            pytest.skip("needs torch 2.4")
        for step in range(4):
            for parameter in parameters[: 4 if step < 2 else 6]:  # two start late, as gates do
                parameter.grad = torch.randn(3, 2)
            if not fuse:
                optimizer.step()
                continue
            with fused_groups(optimizer):
                optimizer.step()
                count = len(optimizer.param_groups)
        assert len(optimizer.param_groups) == 6 and (not fuse or count == 2)
        return parameters

    torch.testing.assert_close(run(fuse=True), run(fuse=False))


def test_timing_a_step_for_a_plan_talks_to_no_other_process(monkeypatch):
    monkeypatch.setattr("mmengine.dist.utils.is_distributed", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda *_: 4)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda *_: pytest.fail("it would wait"))
    weight = torch.nn.Parameter(torch.zeros(2))
    gradients = GradientSum(dict(weight=weight), processes=1)
    gradients.add(dict(weight=torch.ones(2)), 0.5)
    gradients.give_to_parameters(in_bf16=False)
    assert weight.grad.tolist() == [0.5, 0.5]
