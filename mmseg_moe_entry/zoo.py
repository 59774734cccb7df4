"""The models that ship with the package. Listing them needs no torch."""

from pathlib import Path

import yaml
from prettytable import PrettyTable

_PACKAGE = Path(__file__).resolve().parents[1] / "mmseg_moe"
# A wheel keeps these in `.mim`, as OpenMMLab packages do. A checkout has links there, at most.
ROOT = _PACKAGE / ".mim" if (_PACKAGE / ".mim/zoo").is_dir() else _PACKAGE.parent
ZOO = ROOT / "zoo"


def _load(name: str) -> dict:
    return yaml.safe_load((ROOT / name).read_text(encoding="utf-8"))


def zoo_models() -> list[dict]:
    """The metafiles' entries for the models that have weights."""
    metafiles = _load("model-index.yml")["Import"]
    models = [model for path in metafiles for model in _load(path)["Models"]]
    return [model for model in models if model.get("Weights")]


def zoo_table() -> str:
    table = PrettyTable(["Name", "Data", "val mIoU", "MB", "Terms"], align="l")
    for model in zoo_models():
        results = model["Results"]
        size = (ROOT / model["Weights"]).stat().st_size
        score = results["Metrics"]["mIoU"]
        table.add_row(
            [model["Name"], results["Dataset"], score, round(size / 1e6), model["License"]]
        )
    return f"{table}\nAll ask for credit, and NC means non-commercial. See {ZOO / 'README.md'}"
