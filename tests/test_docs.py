import re
import runpy

import pytest
from support import REPO

PAGES = [*REPO.glob("*.md"), *REPO.glob("docs/*.md"), REPO / "zoo/README.md"]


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
