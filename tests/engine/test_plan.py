"""A run is the run that was asked for."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmseg.registry import HOOKS
from support import REPO, block_folder, cli, run, tiny_config, train

from mmseg_moe.apis.arguments import load_config
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets.synthetic import write_scenes
from mmseg_moe.engine.resolve import resolve
from mmseg_moe.ops.arithmetic import supports_bf16
from mmseg_moe.utils.errors import InputError

RATES, TYPES = [], set()


@HOOKS.register_module(force=True)
class Rates(Hook):
    def before_train(self, runner):
        RATES.clear()
        TYPES.clear()
        runner.model.backbone.conv1.register_forward_hook(
            lambda module, _, out: TYPES.add(out.dtype) if module.training else None
        )

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        RATES.append(runner.optim_wrapper.get_lr()["lr"][0])


@pytest.fixture
def config(scenes):
    def write(name="my.py", root=scenes, **changes):
        cfg = tiny_config(root, "run", custom_hooks=[dict(type="Rates")])
        cfg.update(log_level="INFO", **changes)
        cfg.dump(name)

    write()
    return write


def saved():
    return sorted(path.name for path in Path("run").glob("iter*"))


def test_resume_alone_continues_the_stored_run(config, capsys):
    keep = "default_hooks.checkpoint.interval=1 default_hooks.checkpoint.max_keep_ckpts=-1"
    assert (
        cli(f"train my.py --max-iters 5 --cfg-options {keep} optim_wrapper.optimizer.lr=0.1") == 0
    )
    expected = RATES[3:]
    for step in (4, 5):
        os.remove(f"run/iter_{step}.pth")
    assert cli("train --resume --work-dir run") == 0
    assert pytest.approx(expected) == RATES and len(saved()) == 5
    assert "Changed    train" not in capsys.readouterr().out


def test_a_change_on_resume_is_applied_and_logged(config, capsys):
    keep = "default_hooks.checkpoint.interval=1 default_hooks.checkpoint.max_keep_ckpts="
    cli(f"train my.py --max-iters 3 --cfg-options {keep}-1")
    assert (
        cli(
            "train my.py --resume --max-iters 6 --cfg-options "
            f"optim_wrapper.optimizer.weight_decay=0.5 {keep}1"
        )
        == 0
    )
    groups = read_checkpoint("run/iter_6.pth").content["optimizer"]["param_groups"]
    assert {group["weight_decay"] for group in groups} == {0.5}
    assert saved() == ["iter_1.pth", "iter_2.pth", "iter_3.pth", "iter_6.pth"]
    assert "weight_decay: 0.05 -> 0.5" in str(
        json.loads(Path("run/plan.json").read_text())["changes"]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--cfg-options optim_wrapper.optimizer.type=Adam", "optim_wrapper.optimizer.type was"),
        ("--cfg-options randomness.seed=5", "randomness.seed was"),
        ("--cfg-options model.backbone.dilations=(1,2)", "model.backbone.dilations"),
        ("--data-root other", "trained on other data"),
        ("--max-iters 1", "has done 2 steps"),
    ],
)
def test_other_changes_are_refused_by_name(config, change, message, capsys):
    write_scenes(Path("other"), dict(train=12, val=2), size=48, seed=1)
    cli("train my.py --max-iters 2")
    before = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    assert cli(f"train my.py --resume {change}") == 1
    assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in Path("run").glob("*.*")}


@pytest.mark.parametrize("longer", ["--max-iters 16", "--cfg-options train_cfg.max_iters=16"])
@pytest.mark.parametrize("kind", ["PolyLR", "CosineAnnealingLR"])
def test_mmsegs_schedulers_follow_a_new_length(config, kind, longer):
    config(param_scheduler=[dict(type=kind, begin=0, end=8, by_epoch=False, eta_min=1e-6)])
    cli("train my.py --max-iters 16 --work-dir whole")
    expected = RATES[8:]
    assert cli("train my.py") == cli(f"train my.py --resume {longer}") == 0
    assert pytest.approx(expected) == RATES and RATES[0] > 1e-3


def test_a_scheduler_keeps_its_new_length_through_a_second_resume(config):
    config(param_scheduler=[dict(type="PolyLR", begin=0, end=8, by_epoch=False, eta_min=1e-6)])
    cli("train my.py --max-iters 16 --work-dir whole")
    expected = RATES[12:]
    cli("train my.py")
    for length in (12, 16):
        assert cli(f"train my.py --resume --cfg-options train_cfg.max_iters={length}") == 0
    assert pytest.approx(expected) == RATES


def test_a_run_resumes_without_its_config_file(config):
    cli("train my.py --max-iters 2")
    os.remove("my.py")
    assert cli("train --resume --work-dir run --max-iters 3") == 0 and len(RATES) == 1


def test_a_damaged_checkpoint_gives_way_to_the_one_before(config, capsys):
    cli("train my.py --max-iters 3 --cfg-options default_hooks.checkpoint.interval=1")
    os.truncate("run/iter_3.pth", 5000)
    assert cli("train my.py --resume") == 0 and len(RATES) == 1
    assert "iter_3.pth is damaged: resuming from iter_2.pth" in capsys.readouterr().out
    assert read_checkpoint("run").meta["iter"] == 3


def test_amp_and_its_log(config, capsys):
    fast = supports_bf16("cuda" if torch.cuda.is_available() else "cpu")
    assert cli("train my.py --max-iters 2 --amp") == 0
    assert (torch.bfloat16 in TYPES) == fast == ("Precision  bf16" in capsys.readouterr().out)
    assert cli("train my.py --max-iters 2 --work-dir plain") == 0
    assert {torch.float32} == TYPES and "Precision  fp32" in capsys.readouterr().out


@pytest.mark.parametrize(("processes", "each"), [(1, 8), (2, 4), (3, 3), (4, 2), (8, 1)])
def test_the_papers_batch_on_any_number_of_processes(processes, each, monkeypatch):
    monkeypatch.setattr("mmseg_moe.engine.resolve.get_world_size", lambda: processes)
    plan = resolve(load_config("moe_spnet/r101_voc"))
    assert (plan.total_batch, plan.cfg.train_dataloader.batch_size) == (8, each)
    options = {"train_dataloader.batch_size": 2}
    cfg = load_config("moe_spnet/r101_voc", cfg_options=options)
    assert resolve(cfg, {"options": options}).total_batch == 2 * processes


def test_what_the_user_set_stands_and_our_changes_are_listed(scenes):
    assert resolve(tiny_config(scenes, "run", model__keep_logits=True)).changes == ()
    plan = resolve(
        tiny_config(scenes, "run", model__type="EncoderDecoder", val_evaluator__type="IoUMetric")
    )
    assert plan.cfg.model.type == "EncoderDecoder"
    assert plan.changes == ("IoUMetric -> SceneParsingMetric, which computes the same",)


def test_one_list_of_stages_drives_the_gates_and_the_rate(scenes):
    assert resolve(tiny_config(scenes, "run", param_scheduler__switch_at=0.25)).stages[1][1] == 2
    with pytest.raises(InputError, match="rising fractions"):
        resolve(tiny_config(scenes, "run", param_scheduler__switch_at=2))


def test_a_users_files_in_the_work_directory_are_kept(config):
    config(default_hooks=dict(report=dict(type="ReportHook")))
    names = ["my.py", "plan.json", "report.html", "last_checkpoint"]
    Path("run").mkdir()
    for name in names:
        Path("run", name).write_text("mine")
    assert cli("train my.py --max-iters 1") == 0
    assert {Path("run", name).read_text() for name in names} == {"mine"}
    assert Path("run/my.1.py").exists() and Path("run/report.1.html").exists()


def test_ordinary_settings_work():
    block_folder(size=16, train=4, val=1)
    block_folder("more", size=24, val=1)
    for kind in ("images", "masks"):
        os.rename(f"more/{kind}/val/val0.png", f"data/{kind}/val/other.png")
    cfg = tiny_config(
        "data", "run", 2, train_dataloader__batch_size=1, val_dataloader__batch_size=2
    )
    cfg.model.backbone.update(
        num_stages=4, strides=(1, 2, 2, 2), dilations=(1,) * 4, out_indices=(3,)
    )
    cfg.model.decode_head.in_channels, cfg.model.test_cfg = (
        32,
        dict(slide_above=100, crop_size=(16, 16)),
    )
    assert "val/mIoU" in train(cfg).message_hub.log_scalars


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_live_run_holds_its_folder_and_saves_on_a_signal(config, number, capsys):
    workers = ["--cfg-options", "train_dataloader.num_workers=1"]
    job = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "mmseg_moe",
            "train",
            "my.py",
            "--max-iters",
            "100000",
            *workers,
            "custom_hooks=[]",
        ],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        lines = list(
            iter(lambda: "" if "Iter(train)" in (line := job.stdout.readline()) else line, "")
        )
        assert len(lines) <= 12
        assert (
            cli("train my.py --resume") == 1 and "in use by another run" in capsys.readouterr().err
        )
        os.killpg(job.pid, number)
        said = job.communicate(timeout=120)[1]
    finally:
        job.kill()
    step = read_checkpoint("run").meta["iter"]
    assert job.returncode == 128 + number and "Traceback" not in said
    assert f"saved at step {step}" in said and "mmseg-moe train --work-dir run --resume" in said
    assert cli(f"train --work-dir run --resume --max-iters {step + 1}") == 0


@pytest.mark.slow
def test_spawned_loader_workers(config):
    config(env_cfg=dict(mp_cfg=dict(mp_start_method="spawn")), custom_hooks=[])
    options = ["--max-iters", "2", "--cfg-options", "train_dataloader.num_workers=1"]
    assert (
        "Iter(train) [2/2]"
        in run(sys.executable, "-m", "mmseg_moe", "train", "my.py", *options).stdout
    )


@pytest.mark.slow
def test_an_unusable_home_costs_only_the_cache(config):
    Path("file").touch()
    homeless = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), os.path.abspath("file/home"))
    Path("scratch").mkdir()
    run(
        sys.executable,
        REPO / "tools/train.py",
        "my.py",
        "--max-iters",
        "1",
        "--cfg-options",
        "custom_hooks=[]",
        TMPDIR=os.path.abspath("scratch"),
        **homeless,
    )
    assert saved() == ["iter_1.pth"]
