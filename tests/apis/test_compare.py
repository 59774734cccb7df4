import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import block_folder, cli, save, tiny_config

import mmseg_moe
from mmseg_moe.apis.arguments import load_config
from mmseg_moe.apis.train_variants import shares_stage_one
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.evaluation.comparison import FinishedRun, Variant, read_run, summary_rows
from mmseg_moe.evaluation.comparison_files import ComparisonFiles
from mmseg_moe.evaluation.score import interval_around, resampled_mean_iou


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_metrics_json_equals_the_scores_of_the_predictions(planned):
    from PIL import Image

    metrics, model = read_json(planned / "run/metrics.json"), mmseg_moe.load_model(planned / "run")
    names = list(metrics["images"])
    predicted = np.stack([model(planned / "data/images/val" / name) for name in names]) == 1
    true = np.stack([Image.open(planned / "data/masks/val" / name) for name in names]) == 1
    both = 100 * (predicted & true).sum()
    expected = dict(
        IoU=both / (predicted | true).sum(), recall=both / true.sum(), pixels=true.sum()
    )
    expected.update(
        precision=both / predicted.sum(), Dice=2 * both / (predicted.sum() + true.sum())
    )
    assert metrics["classes"]["red"].pop("regions")["found"] > 3
    assert metrics["classes"]["red"].pop("operating_points")
    assert metrics["classes"]["red"] == pytest.approx(expected, abs=0.1) and len(names) == 3
    assert metrics["interval"][0] <= metrics["mIoU"] <= metrics["interval"][1]


def test_the_interval_narrows_with_the_square_root_of_the_images():
    def width(images):
        correct = np.random.default_rng(0).integers(30, 100, (images, 1, 4))
        draws = resampled_mean_iou(np.concatenate([correct, *[100 + 0 * correct] * 2], 1))
        return np.ptp(interval_around(draws.mean(), draws))

    assert 3 < width(25) / width(400) < 5


def test_differences_are_paired_by_seed():
    def variant(name, *scores):
        return Variant(
            name,
            [
                FinishedRun(Path(), {"mIoU": score, "images": {}, "headline": "mIoU"}, [])
                for score in scores
            ],
        )

    row = summary_rows([variant("a", 50, 60, 70), variant("b", 51, 62, 73)])[1]
    assert (row["mIoU"], row["mIoU spread"]) == (62, 11)
    assert (row["difference"], row["difference spread"]) == (2, 1)


def test_finished_runs(capsys):
    block_folder(classes=("background", "=1+1", "<b>"))
    for folder, seed in (("a", 0), ("=b", 1)):
        assert (
            cli("train data --backbone tiny --max-iters 3 --work-dir", folder, "--seed", seed) == 0
        )
    assert cli("compare a =b") == cli("compare a =b") == 0
    first, second = read_csv("comparison.csv")
    scores = [read_json(f"{name}/metrics.json")["mIoU"] for name in ("a", "=b")]
    assert float(second["difference"]) == pytest.approx(scores[1] - scores[0])
    assert second["run"] == "'=b" and (first["randomness.seed"], second["randomness.seed"]) == (
        "0",
        "1",
    )
    parameters = sum(p.numel() for p in mmseg_moe.load_model("a").model.parameters())
    assert float(first["M parameters"]) == round(parameters / 1e6, 2) and float(first["GFLOPs"]) > 0
    page = Path("comparison.html").read_text("utf-8")
    assert page.count("<img") == 3 * 4 and "&lt;b&gt;" in page

    Path("comparison.csv").write_text("edited")
    assert cli("compare a =b") == 1 and Path("comparison.csv").read_text() == "edited"
    for path in Path("data").rglob("val0.png"):
        path.unlink()
    assert cli("test data a --work-dir fewer") == 0
    assert cli("compare a fewer --out other.csv") == 1
    assert "different images (3 and 2, which differ in val0.png)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "second", "shares"),
    [
        ("vgg16_voc_baseline", "vgg16_voc", True),
        ("vgg16_voc_baseline", "vgg16_voc_ef", True),
        ("vgg16_voc_baseline", "vgg16_voc_terms_only", True),
        ("vgg16_voc", "vgg16_voc_gate_only", True),
        ("vgg16_voc", "vgg16_voc_baseline", False),
        ("vgg16_voc_baseline", "r101_voc", False),
        ("dinov2s_voc_plus", "dinov2s_voc_plus", False),
    ],
)
def test_what_shares_a_first_stage(first, second, shares):
    assert (
        shares_stage_one(*(load_config(f"moe_spnet/{name}") for name in (first, second))) == shares
    )


@pytest.mark.slow
def test_configs_are_trained_from_one_first_stage(scenes, capsys):
    for name, gate in (("plain", None), ("gated", "prediction")):
        cfg = tiny_config(scenes, "unused", param_scheduler__switch_at=0.5)
        cfg.model.decode_head.gate = gate
        del cfg.default_hooks["report"]
        Path(f"{name}.py").write_text(cfg.pretty_text)
    assert cli("compare plain.py gated.py --work-dir runs") == 0
    assert "gated starts from stage 1 of plain" in capsys.readouterr().out
    assert read_json("runs/gated/seed_0/plan.json")["first_step"] == 4
    assert {read_checkpoint(f"runs/{n}/seed_0").meta["iter"] for n in ("plain", "gated")} == {8}
    assert [row["model.decode_head.gate"] for row in read_csv("runs/comparison.csv")] == [
        "None",
        "prediction",
    ]
    assert (
        cli("compare plain.py gated.py --work-dir runs --cfg-options model.decode_head.channels=4")
        == 1
    )
    assert "had another model.decode_head.channels" in capsys.readouterr().err


@pytest.mark.slow
def test_a_varied_setting_is_shown_at_its_best_rate(scenes, capsys):
    shutil.copytree(scenes, "data")
    cfg = tiny_config("data", "unused", 4)
    del cfg.default_hooks["report"]
    Path("one.py").write_text(cfg.pretty_text)
    line = "compare one.py --vary model.decode_head.channels 4 6 --rates 1e-2 1e-9 1e30"
    line += " --work-dir runs"
    assert cli(line) == 0
    for row, channels in zip(read_csv("runs/comparison.csv"), (4, 6), strict=True):
        tried = Path("runs").glob(f"*channels={channels}*/seed_0/metrics.json")
        first, second = (read_json(path)["mIoU"] for path in tried)
        assert float(row["mIoU"]) == max(first, second)
        assert row["model.decode_head.channels"] == str(channels)
    assert "also chose its rate" in capsys.readouterr().out

    save("data/masks/train/0000.png", np.zeros((48, 48), np.uint8))
    assert cli(line) == 1
    assert "another version of the images or labels" in capsys.readouterr().err


@pytest.mark.parametrize(
    "values", ["model.nothing.k 1 2", "class_weight 1 2", "model.decode_head.channels 4 4"]
)
def test_a_bad_vary_is_refused_before_any_run(values):
    assert cli(f"compare moe_spnet/r18_camvid --vary {values} --work-dir runs") == 1
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "escaped"), [("t.md", r"a\|\<b\>\_ 5%"), ("t.tex", r"a\textbar{}\textless{}b")]
)
def test_a_table_keeps_a_name_as_text(name, escaped, planned):
    ComparisonFiles(Path(name)).write([Variant("a|<b>_ 5%", [read_run(planned / "run")])])
    assert escaped in Path(name).read_text()
    assert f"{read_json(planned / 'run/metrics.json')['mIoU']:.2f}" in Path(name).read_text()
