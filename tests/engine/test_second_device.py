"""Every command under a pretended GPU, so that a misplaced tensor shows on any machine."""

from pathlib import Path

import pytest
import torch
from second_device import pretend
from support import block_folder, cli

from mmseg_moe import load_model

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real one"),
]


def test_it_refuses_what_a_device_would(monkeypatch):
    with pretend("mps", monkeypatch):
        remote = torch.ones(2, device="mps")
        assert (remote + 1).device.type == "mps"
        assert remote.cpu().numpy().tolist() == [1, 1]
        for misuse in (remote.numpy, remote.double, lambda: remote + torch.ones(2)):
            with pytest.raises(RuntimeError, match="mps"):
                misuse()


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_every_command(kind, vit, monkeypatch):
    block_folder(all=8)
    block_folder("more", classes=("background", "red", "green", "blue"), train=4, val=2)
    lines = [
        f"train data --backbone {vit} --max-iters 3 --work-dir run",
        "test more grown --experts --min-area blue=9 --threshold blue=0.4",
        "predict run data/images --out out --explain --probabilities --detail 0.5 --min-area red=9",
        "distill run data more/images --backbone tiny --max-iters 2 --work-dir student",
        "suggest run more/images --count 1 --out next",
        "publish run --out published",
    ]
    lines.insert(1, "extend run more --max-iters 2 --work-dir grown")
    with pretend(kind, monkeypatch):
        for line in lines:
            assert cli(line) == 0, line
        assert load_model("published").device.type == kind
    assert len(list(Path("out/masks").iterdir())) == 8
