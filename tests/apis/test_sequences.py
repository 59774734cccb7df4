"""Over drawn sequences of commands, no headline counts an image that has reached its weights.

The test keeps its own account, by watching which images each head's loss is given.
"""

import json
import os
import random
import re
import shutil
import signal
from collections import defaultdict
from itertools import count
from pathlib import Path

import pytest
from PIL import Image
from support import blocks, plan_as_on, save

import mmseg_moe
from mmseg_moe.evaluation.comparison import summary_rows
from mmseg_moe.models import ExplainableHead, ExtendedHead, FoldExpertsHead, LeanEncoderDecoder
from mmseg_moe.utils.errors import InputError, Stopped

QUICK = dict(max_iters=3, minutes=0.1, cfg_options={"default_hooks.gate_monitor": None})
SEEDS = int(os.environ.get("SEQUENCES", 4))
FOLDS = 4


def photo_of(path):
    """Every copy of a photo keeps its number in its name."""
    return int(re.search(r"photo(\d+)", Path(path).name)[1])


def heads_of(model):
    head = model.decode_head
    return list(head.experts) if isinstance(head, FoldExpertsHead) else [head]


class Project:
    """Folders and runs. ``reached[run]`` has, for each head, the photos that have shaped it."""

    def __init__(self, seed, vit, monkeypatch):
        self.random = random.Random(seed)
        self.vit = vit
        self.numbers = count()
        self.reached = {}
        self.labeller_of = {}
        self.extended = set()
        self.headlines = 0
        self.interrupts = False
        self.forget()
        self.watch(monkeypatch)
        self.folders = [self.new_folder(has_split=seed % 2)]

    def forget(self):
        self.models = []
        self.learnt = defaultdict(set)
        self.predicted_by = {}

    def watch(self, monkeypatch):
        def watch_loss(kind, real):
            def loss(head, inputs, samples, *args):
                self.learnt[head].update(photo_of(s.img_path) for s in samples if "img_path" in s)
                return real(head, inputs, samples, *args)

            monkeypatch.setattr(kind, "loss", loss)

        for kind in (ExplainableHead, ExtendedHead):
            watch_loss(kind, kind.loss)

        def forward(
            model, inputs, data_samples=None, mode="tensor", real=LeanEncoderDecoder.forward
        ):
            if mode == "loss" and model not in self.models:
                self.models.append(model)
                if self.interrupts:
                    self.interrupts = False
                    signal.raise_signal(signal.SIGTERM)
            if mode == "predict":
                asked = list(getattr(model.decode_head, "_asked", [0]))
                self.predicted_by.update(
                    {photo_of(s.img_path): (model, asked) for s in data_samples}
                )
            return real(model, inputs, data_samples, mode)

        monkeypatch.setattr(LeanEncoderDecoder, "forward", forward)

    def name(self, kind):
        return f"{kind}{next(self.numbers)}"

    def new_folder(self, has_split=False, size=6):
        root = self.name("data")
        for place in range(size):
            number = next(self.numbers)
            split = ("val" if place < 2 else "train") if has_split else ""
            for kind, pixels in zip(("images", "masks"), blocks(number, 28), strict=True):
                save(Path(root, kind, split, f"photo{number}.png"), pixels)
        Path(root, "classes.txt").write_text("background\nred\ngreen")
        return root

    def new_photos(self):
        return f"{self.new_folder(size=4)}/images"

    def a_run(self, extended_too=True):
        return self.random.choice(
            [r for r in self.reached if extended_too or r not in self.extended]
        )

    def everything(self, run):
        return set().union(*self.reached[run])

    def account(self, model, start, teacher):
        """What has reached each head of a model that started from ``start``."""
        heads = heads_of(model)
        if len(start) != len(heads):
            start = [set().union(*start)] * len(heads)
        result = []
        for head, before in zip(heads, start, strict=True):
            labellers = {self.labeller_of[n] for n in self.learnt[head] if n in self.labeller_of}
            passed_on = set().union(*map(self.everything, labellers))
            result.append(before | self.learnt[head] | teacher | passed_on)
        return result

    def check(self, folder, reached_by):
        metrics = json.loads(Path(folder, "metrics.json").read_text())
        if metrics["mIoU"] is None and metrics.get("agreement") is None:
            assert not metrics["images"]
            return
        self.headlines += 1
        for photo in map(photo_of, metrics["images"]):
            model, asked = self.predicted_by[photo]
            assert not any(photo in reached_by(model)[head] for head in asked), (folder, photo)
            if metrics["mIoU"] is not None:
                assert photo not in self.labeller_of

    def run(self, command, *arguments, start=(), teacher=frozenset(), **options):
        run = self.name("run")
        self.forget()
        self.interrupts = self.random.random() < 0.4
        own_start = start
        try:
            command(*arguments, work_dir=run, **QUICK, **options)
        except Stopped:
            own_start = self.account(self.models[0], start, teacher)
            self.forget()
            mmseg_moe.train(work_dir=run, resume=True)
        saved = self.models[0]  # any others are those of a cross-validation
        self.reached[run] = self.account(saved, own_start, teacher)
        self.check(
            run, lambda m: self.reached[run] if m is saved else self.account(m, start, teacher)
        )
        return run

    def train(self, *more):
        backbone = self.random.choice([self.vit, self.vit, "tiny"])
        self.run(mmseg_moe.train, self.random.choice(self.folders), *more, backbone=backbone)

    def fine_tune(self):
        parent = self.a_run(extended_too=False)
        data = self.random.choice(self.folders)
        self.run(mmseg_moe.train, data, fine_tune=parent, start=self.reached[parent])

    def add_folder(self):
        self.folders.append(self.new_folder())
        self.train(self.folders[-1])

    def save_again(self):
        copy = shutil.copytree(self.random.choice(self.folders), self.name("data"))
        for path in list(Path(copy, "images").rglob("*.png")):
            Image.open(path).save(path.with_suffix(".jpg"), quality=90)
            path.unlink()
        self.folders.append(copy)
        self.test(copy)

    def suggest(self):
        labeller = self.a_run(extended_too=False)
        folder = self.name("next")
        saved, *others = mmseg_moe.suggest(labeller, self.new_photos(), 3, folder)
        shapes = saved.with_suffix(".json")
        shapes.write_text(json.dumps(json.loads(shapes.read_text()), indent=1))
        self.labeller_of.update({photo_of(path): labeller for path in others})
        self.train(folder)

    def train_on_predictions(self):
        labeller = self.a_run(extended_too=False)
        folder = Path(self.new_photos()).parent
        shutil.rmtree(folder / "masks")
        mmseg_moe.load_model(labeller).write_results([folder / "images"], folder)
        shutil.rmtree(folder / "overlays")
        self.labeller_of.update({photo_of(path): labeller for path in folder.glob("images/*")})
        if self.random.random() < 0.5:
            self.train(folder)
        else:
            self.run(mmseg_moe.train, folder, backbone="tiny", mask_values="0,1,2")
            self.test(self.folders[0], list(self.reached)[-1])

    def extend(self):
        old = self.a_run(extended_too=False)
        data = self.random.choice([self.new_folder(), *self.folders])
        classes = "background,blue,yellow"
        run = self.run(mmseg_moe.extend, old, data, classes=classes, start=[self.everything(old)])
        self.extended.add(run)

    def distill(self):
        teacher = self.a_run(extended_too=False)
        arguments = teacher, self.random.choice(self.folders), self.new_photos()
        self.run(mmseg_moe.distill, *arguments, backbone="tiny", teacher=self.everything(teacher))

    def test(self, data=None, run=None):
        run = run or self.a_run()
        folder = self.name("test")
        self.forget()
        mmseg_moe.test(data or self.random.choice(self.folders), run, work_dir=folder)
        self.check(folder, lambda model: self.reached[run])

    def compare(self):
        runs = self.random.sample(list(self.reached), min(2, len(self.reached)))
        try:
            variants = mmseg_moe.compare(runs, out=f"{self.name('table')}.csv").variants
        except InputError as error:
            assert "were scored on different" in str(error)
            return
        for run, row in zip(runs, summary_rows(variants), strict=True):
            assert row["mIoU"] == json.loads(Path(run, "metrics.json").read_text())["mIoU"]


COMMANDS = (
    "fine_tune", "add_folder", "save_again", "suggest", "train_on_predictions", "extend", "distill",
    "test", "compare",
)  # fmt: skip


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_headline_counts_an_image_that_reached_its_weights(seed, vit, monkeypatch):
    plan_as_on("cpu", monkeypatch)
    monkeypatch.setattr("mmseg_moe.apis.compare.MAX_PASSES", 1)
    project = Project(seed, vit, monkeypatch)
    project.train()
    for command in project.random.sample(COMMANDS, 5):
        getattr(project, command)()
    assert project.headlines >= 1
