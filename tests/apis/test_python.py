"""The commands as Python functions, and what one run hands on to the next."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import block_folder, blocks, cli, save, tiny_config, train

import mmseg_moe
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.datasets import splitting
from mmseg_moe.datasets.formats import all_formats
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.outputs import Output
from mmseg_moe.visualization.label_maps import write_labels


def quick(data="data", work_dir="run", **options):
    return mmseg_moe.train(
        data, work_dir=work_dir, **{"backbone": "tiny", "max_iters": 4, **options}
    )


def test_train_and_test_take_the_commands_options_and_agree():
    block_folder()
    names = ["rest", "warm", "cold"]
    first, second = (quick(Path("data"), folder, classes=names) for folder in ("a", "b"))
    assert first.scores == second.scores and first.report == Path("a/report.html").resolve()
    assert mmseg_moe.load_model(first.model).classes == names
    scores = mmseg_moe.test("data", first.model, classes=names)
    assert scores["mIoU"] == pytest.approx(first.scores["mIoU"], abs=0.02)
    with pytest.raises(InputError, match="--minutes is for a data folder"):
        mmseg_moe.train("a/config.py", minutes=1)


@pytest.mark.parametrize("counts", [dict(train=4, val=2), dict(all=5)])
def test_each_folder_is_read_once_and_split_once(counts, monkeypatch):
    calls = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or real(*args))

    count(all_formats, "read_all_formats")
    count(splitting, "deal_folds")
    more = block_folder("more", all=0, other=2)
    mmseg_moe.train(block_folder(**counts), more, backbone="tiny", max_iters=1, minutes=0.1)
    assert (calls.count("read_all_formats"), calls.count("deal_folds")) == (2, "all" in counts)


def test_the_best_is_scored_again_when_the_labels_have_changed():
    old = quick(block_folder())
    for path in Path("data/masks/val").iterdir():
        save(path, np.asarray(Image.open(path))[::-1].copy())
    new = mmseg_moe.train(work_dir="run", resume=True)
    assert new.model == old.model and new.scores != old.scores
    assert mmseg_moe.test("data", "run")["mIoU"] == pytest.approx(new.scores["mIoU"], abs=0.02)


def test_fine_tuning_does_not_validate_on_what_the_model_has_trained_on():
    quick(block_folder())
    for kind in ("images", "masks"):
        shutil.move(f"data/{kind}/train/train0.png", f"data/{kind}/val")
    tuned = quick(work_dir="tuned", fine_tune="run")
    assert read_checkpoint(tuned.model).meta["scored_images"] == 3
    assert "have trained this model already" in tuned.report.read_text("utf-8")
    assert mmseg_moe.test("tuned/config.py", "tuned")["mIoU"] == pytest.approx(
        tuned.scores["mIoU"], abs=0.02
    )


def test_model_labelled_data_trains_without_validation():
    for number in range(4):
        image, labels = blocks(number)
        save(f"data/images/{number}.png", image)
        write_labels(labels, 80 * np.eye(3), Output(f"data/masks/{number}.png", "a model"))
    run = quick()
    assert np.isnan(run.scores["mIoU"])
    assert mmseg_moe.load_model(run.model)(blocks(0)[0]).shape == (56, 56)
    with pytest.raises(InputError, match="no image to score that a person labelled"):
        mmseg_moe.test("data", run.model)


def test_terms_pass_through_every_way_of_making_a_model():
    quick(block_folder())
    assert cli("publish run --out first --terms Research-only --credit Our-lab") == 0
    save("photos/a.png", blocks(50)[0])
    short = dict(max_iters=2, minutes=0.5)
    quick(work_dir="tuned", fine_tune="first")
    mmseg_moe.distill("tuned", "data", ["photos"], work_dir="student", backbone="tiny", **short)
    new = block_folder("new", ("background", "blue"))
    mmseg_moe.extend("student", new, work_dir="grown", **short)
    assert cli("publish grown --out last --terms Ours") == 0
    assert "Ours\nIt is made from a model whose terms apply too: Research-only Our-lab" in Path(
        "last/README.md"
    ).read_text("utf-8")

    save("photos/b.png", blocks(51)[0])
    with pytest.raises(InputError, match="PHOTOS cannot change on --resume"):
        mmseg_moe.distill("tuned", "data", ["photos"], work_dir="student", resume=True)


def test_a_baselines_folder_stands_for_the_end_of_its_first_stage(scenes):
    common = dict(param_scheduler__switch_at=0.5, default_hooks__checkpoint__max_keep_ckpts=-1)
    train(tiny_config(scenes, "whole", default_hooks__checkpoint__interval=4, **common))
    for name, source in (("by_folder", "whole"), ("by_file", "whole/iter_4.pth")):
        train(tiny_config(scenes, name, stage_two_from=source, **common))
    first, second = (
        read_checkpoint(f"{name}/iter_8.pth").state for name in ("by_folder", "by_file")
    )
    assert all(first[key].allclose(second[key], atol=1e-4) for key in first)
    for name in ("iter_4.pth", "end_of_stage_1.pth"):
        Path("whole", name).unlink()
    with pytest.raises(InputError, match="no checkpoint of step 4"):
        train(tiny_config(scenes, "again", stage_two_from="whole", **common))


def test_a_disk_that_is_full_at_the_start_is_named(monkeypatch, capsys):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    block_folder()
    monkeypatch.setattr(Path, "mkdir", full)
    assert cli("train data --work-dir run") == 1
    assert "run: No space left on device" in capsys.readouterr().err


def test_a_crash_is_not_blamed_on_the_input_and_a_traceback_can_be_had(monkeypatch, capsys):
    def crash(*_, **__):
        try:
            raise InputError("A fault of the input")
        except InputError:
            return {}["a fault of ours"]

    monkeypatch.setenv("MMSEG_MOE_TRACEBACK", "1")
    assert cli("check nothing") == 1
    assert "Traceback" in capsys.readouterr().err
    monkeypatch.setattr("mmseg_moe.apis.check.make_args", crash)
    with pytest.raises(KeyError):
        cli("check nothing")


def test_a_tilde_means_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    block_folder("home/data", train=2, val=1)
    save("home/photos/new.png", blocks(9)[0])
    quick("~/data", "~/run")
    mmseg_moe.init("~/data", "~/my.py", backbone="tiny")
    mmseg_moe.test("~/my.py", "~/run", work_dir="~/scored", out="~/masks")
    mmseg_moe.suggest("~/run", "~/photos", 1, "~/next")
    mmseg_moe.compare(["~/run", "~/scored"], out="~/table.csv")
    mmseg_moe.load_model("~/run").write_results(["~/photos"], "~/out")
    assert [path.name for path in Path().iterdir()] == ["home"]
    assert {"masks", "next", "out", "table.csv"} <= {path.name for path in Path("home").iterdir()}
