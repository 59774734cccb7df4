"""Without a validation split, every label trains and every label scores."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    block_folder,
    blocks,
    build_head,
    cli,
    features,
    labelled,
    save,
    scanned,
    total,
)

import mmseg_moe
from mmseg_moe.checkpoint import read_checkpoint
from mmseg_moe.models import DINOv2, LeanEncoderDecoder
from mmseg_moe.models.backbones.dinov2 import PublishedViT


def folds_of(root="data", earlier=(), **options):
    return scanned(root, False, earlier, **options).stored_split()["folds"]


def add_pair(name, image, labels):
    save(f"data/images/{name}.png", image)
    save(f"data/masks/{name}.png", labels)


@pytest.mark.parametrize("seed", range(3))
def test_folds_are_even_keep_copies_together_and_spread_a_rare_class(seed):
    for number in range(12):
        image, labels = blocks(number, classes=4 if number < 4 else 3)
        labels[0, 0] = 3 if number < 4 else 0
        add_pair(f"photo{number}", image, labels)
        add_pair(f"other{number}", image[:, ::-1], labels[:, ::-1])
    for fold in folds_of(seed=seed):
        numbers = sorted(int(name[12:]) for name in fold)
        assert len(fold) == 6 and numbers[::2] == numbers[1::2]
        assert sum(number < 4 for number in numbers) == 2


def test_one_video_is_cut_into_stretches():
    image, labels = blocks(0, size=112)
    for frame in range(16):
        add_pair(f"frame{frame}", image[:, frame : frame + 90], labels[:, frame : frame + 90])
    stretches = sorted(sorted(int(name[12:]) for name in fold) for fold in folds_of())
    assert stretches == np.arange(16).reshape(4, 4).tolist()


def test_copies_of_one_photo_make_no_folds():
    for name in "abc":
        add_pair(name, *blocks(0))
    index = scanned("data", strict=False)
    assert len(index.splits["train"]) == 3
    assert not index.scored


def test_no_image_changes_folds_when_more_are_added():
    before = folds_of(block_folder(all=9))
    after = folds_of(block_folder(all=16), before, seed=5)
    assert all(set(old) <= set(new) for old, new in zip(before, after, strict=True))
    assert sum(map(len, after)) == 16


def test_an_expert_learns_nothing_from_its_fold():
    """Nor do the convolutions of the backbone that feed it."""
    backbone = DINOv2(
        arch=dict(width=16, depth=1, heads=2), detail_channels=2, detail_copies=2, init_cfg=None
    )
    head = build_head("folds", in_index=[0, 1])
    images = torch.randn(3, 3, 28, 28)

    def gradients(samples):
        for sample, fold in zip(samples, (0, 1, None), strict=True):
            sample.set_metainfo({"fold": fold})
        loss = total(head.loss(backbone(images), samples))
        layers = [layer.conv.weight for layer in backbone.detail]
        layers += [expert.laterals[0].conv.weight for expert in head.experts]
        *details, first, second = torch.autograd.grad(loss, layers)
        halves = zip(*(part.chunk(2) for part in details), (first, second), strict=True)
        return [torch.cat([part.flatten() for part in half]) for half in halves]

    samples = labelled(3, 28, 28)[1]
    before = gradients(samples)
    after = gradients([labelled(1, 28, 28)[1][0], *samples[1:]])
    torch.testing.assert_close(after[0], before[0])
    assert not torch.allclose(after[1], before[1])


def test_a_batch_from_one_fold_still_reaches_every_parameter():
    head, samples = build_head("folds"), labelled(2)[1]
    for sample in samples:
        sample.set_metainfo({"fold": 1})
    total(head.loss(features(), samples)).backward()
    assert all(not p.grad.any() for p in head.experts[1].parameters())
    assert any(p.grad.any() for p in head.experts[0].parameters())


def test_the_prediction_is_the_mean_of_the_experts_probabilities():
    head, inputs = build_head("folds").eval(), features()
    alone = [
        expert([inputs[0][:, 2 * fold : 2 * fold + 2], *inputs[1:]]).softmax(1)
        for fold, expert in enumerate(head.experts)
    ]
    torch.testing.assert_close(head(inputs).softmax(1), (alone[0] + alone[1]) / 2)
    with head.blind_to(1):
        torch.testing.assert_close(head(inputs).softmax(1), alone[1])


def test_fold_experts_train_on_all_and_score_all(folded):
    model = mmseg_moe.load_model(folded / "run")
    metrics = json.loads((folded / "run/metrics.json").read_text())
    assert len(model.provenance.trained_on) == len(metrics["images"]) == 8
    assert metrics["mIoU"] > 80
    assert cli("publish --out model", folded / "run") == 0
    for source in ("data", "run/config.py"):
        scores = mmseg_moe.test(folded / source, "model", work_dir="scored")
        assert scores["mIoU"] == pytest.approx(metrics["mIoU"], abs=0.1)
        assert "never saw it" in Path("scored/report.html").read_text()


def test_each_image_is_scored_by_its_own_expert(folded):
    content = read_checkpoint(folded / "run").content
    for key, tensor in content["state_dict"].items():
        if key.startswith("decode_head.experts.2."):
            tensor.zero_()
    torch.save(content, "spoilt.pth")
    mmseg_moe.test(folded / "data", "spoilt.pth", work_dir="scored")
    images = json.loads(Path("scored/metrics.json").read_text())["images"]
    spoilt = {f"images/{name[:-4]}" for name, row in images.items() if row["aAcc"] < 70}
    assert spoilt == set(folds_of(folded / "data")[2])


def test_validation_needs_no_further_pass_of_the_backbone(folded, monkeypatch):
    shutil.copytree(folded, "copy")
    monkeypatch.setattr(PublishedViT, "compute", None)
    quiet = {
        f"default_hooks.{name}": None
        for name in ("report", "gate_monitor", "detail", "familiarity")
    }
    run = mmseg_moe.train(work_dir="copy/run", resume=True, max_iters=27, cfg_options=quiet)
    assert run.scores["mIoU"] > 80
    assert (run.score.count, run.score.caveats) == (8, [])


def test_the_model_explains_extends_distils_and_is_fine_tuned(folded):
    model, (image, labels) = mmseg_moe.load_model(folded / "run"), blocks(77)
    assert (model(image) == labels).mean() > 0.9 and model.explain(image).width == 1200
    save("photos/new.png", image)
    block_folder("blue", ("background", "red", "green", "blue"), all=5)
    assert cli("extend --max-iters 2 --minutes 0.1", folded / "run", "blue") == 0
    line = "distill --backbone tiny --max-iters 2"
    assert cli(line, folded / "run", folded / "data", "photos") == 0
    tuned = mmseg_moe.train("blue", fine_tune=folded / "run", max_iters=2, minutes=0.1)
    assert len(mmseg_moe.load_model(tuned.model).model.decode_head.experts) == 4


def test_the_model_exports(folded):
    pytest.importorskip("onnxruntime")
    assert cli("export --out model.onnx", folded / "run") == 0
    image = blocks(77)[0]
    graph, model = (mmseg_moe.load_model(name) for name in ("model.onnx", folded / "run"))
    assert (graph(image) == model(image)).mean() > 0.999


def test_a_trained_backbone_sees_every_image_and_is_scored_by_models_that_did_not(
    capsys, monkeypatch
):
    seen, scored = defaultdict(set), {}

    def spy(model, inputs, data_samples, mode, real=LeanEncoderDecoder.forward):
        for sample in data_samples:
            if mode == "loss":
                seen[model].add(sample.img_path)
            else:
                scored[sample.img_path] = model
        return real(model, inputs, data_samples, mode)

    block_folder(all=7)
    Path("data/classes.txt").write_text("background\nred\ngreen\nblue")
    add_pair("blue", *blocks(3, classes=4))
    with monkeypatch.context() as patch:
        patch.setattr(LeanEncoderDecoder, "forward", spy)
        plain = {"train_cfg.type": "ResumableTrainLoop"}
        run = mmseg_moe.train(
            "data", backbone="tiny", max_iters=3, work_dir="run", cfg_options=plain
        )
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert [len(paths) for paths in seen.values()] == [8, 6, 6, 6, 6]
    assert len(scored) == len(metrics["images"]) == 8
    assert not any(path in seen[model] for path, model in scored.items())
    assert run.score.unmeasured == ["blue"]
    assert metrics["mIoU"] == pytest.approx(
        np.mean([metrics["classes"][name]["IoU"] for name in ("background", "red", "green")]),
        abs=0.02,
    )
    assert np.isnan(mmseg_moe.test("data", run.model)["mIoU"])
    longer = mmseg_moe.train(work_dir="run", resume=True, max_iters=4)
    assert longer.model.name == "best_mIoU_iter_4.pth"


def test_another_head_in_the_config_is_not_scored_on_what_it_has_seen(folded, capsys):
    Path("mine.py").write_text(
        f'_base_ = "{folded}/run/config.py"\n'
        "model = dict(decode_head=dict(\n"
        '    _delete_=True, type="FCNHead", in_channels=64, channels=4, num_classes=3\n'
        "))\n"
    )
    assert cli("train mine.py --max-iters 2 --data-root", folded / "data") == 0
    assert "Cross-validation: training model 4 of 4" in capsys.readouterr().out
