import re
import runpy
import shlex
from pathlib import Path

import pytest
from support import REPO, block_folder, blocks, cli, launch, save, tiny_voc

PLACES = ("", "docs/", "zoo/", "configs/*/", "projects/*/")
PAGES = sorted(page for place in PLACES for page in REPO.glob(f"{place}*.md"))


def test_the_reference_is_what_the_code_says():
    for page, make in runpy.run_path(str(REPO / "tools/write_reference.py"))["PAGES"].items():
        assert (REPO / "docs" / page).read_text("utf-8") == make(), "run tools/write_reference.py"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    for path in re.findall(r"`([a-z_]+/[a-z_/]+\.py)`", text):
        assert any((REPO / root / path).exists() for root in ("", "mmseg_moe", "configs")), path


NARROW_RESNET = (
    "--max-iters 2 --cfg-options model.backbone.init_cfg=None model.backbone.stem_channels=4 "
    "model.backbone.base_channels=4 model.decode_head.in_channels=128 model.decode_head.channels=4"
)


def follow(line, vit):
    """Run one line of the docs, with stand-ins for its downloads and for its length."""
    program, *words = shlex.split(line, comments=True)
    if program == "make":
        assert f"\n{words[0]}:" in (REPO / "Makefile").read_text()
    elif program == "tools/dist_train.sh":
        launch("dist_train.sh", REPO / words[0], *words[1:], *NARROW_RESNET.split())
    elif words == ["prepare", "voc"]:
        tiny_voc("data/VOCdevkit/VOC2012")
    else:
        assert program == "mmseg-moe"
        smaller = {
            "train my_data": f"--max-iters 2 --backbone {vit}",
            "train my_moe.py": NARROW_RESNET,
            "test my_moe.py": NARROW_RESNET.removeprefix("--max-iters 2"),
        }
        assert cli(f"{' '.join(words)} {smaller.get(' '.join(words[:2]), '')}") == 0, line


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/getting-started.md"])
def test_the_commands_run(page, vit):
    block_folder("my_data", all=8)
    save("photos/first.jpg", blocks(99)[0])
    text = (REPO / page).read_text("utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if code.startswith("_base_"):
            Path("my_moe.py").write_text(code)
        elif language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                follow(line, vit)
    assert Path("out/masks/first.png").exists()
