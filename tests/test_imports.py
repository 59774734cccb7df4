"""The core stands alone, and the Python functions say what they take."""

import inspect
import json
import sys
from pathlib import Path

import grimp
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from support import run

import mmseg_moe
from mmseg_moe_entry.parser import make_parser

BUILD_A_HEAD = """
import json, sys
import mmseg_moe.compat, mmseg.models
from mmseg_moe.models import MoESPHead
MoESPHead(8, 8, num_classes=2)
print(json.dumps(list(sys.modules)))
"""


def test_a_head_needs_no_command_planner_or_report():
    loaded = json.loads(run(sys.executable, "-c", BUILD_A_HEAD).stdout)
    ours = [name.removeprefix("mmseg_moe.") for name in loaded if name.startswith("mmseg_moe")]
    unwanted = ("apis", "autoconfig", "cli", "deploy", "inference", "mmseg_moe_entry")
    assert len(ours) <= 150
    assert not [
        n for n in ours if n.startswith((*unwanted, "datasets.formats", "evaluation.report"))
    ]
    assert not {"av", "sklearn", "joblib", "pycocotools", "matplotlib"}.intersection(loaded)


def test_no_two_modules_import_each_other():
    graph = grimp.build_graph("mmseg_moe", "mmseg_moe_entry", cache_dir=None)
    names = sorted(graph.modules - {"mmseg_moe"})  # it imports the commands when they are asked for
    edges = [
        (number, names.index(imported))
        for number, name in enumerate(names)
        for imported in graph.find_modules_directly_imported_by(name) - {"mmseg_moe"}
    ]
    matrix = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), (len(names),) * 2)
    parts = connected_components(matrix, connection="strong")[1].tolist()
    assert [name for name, part in zip(names, parts, strict=True) if parts.count(part) > 1] == []


@pytest.mark.parametrize(
    "line",
    ["train", "check a", "init a --out b", "test a b", "extend a b", "distill a b", "compare a"],
)
def test_each_function_takes_its_commands_flags_and_no_others(line):
    flags = vars(make_parser().parse_args(line.split()))
    function = getattr(mmseg_moe, flags.pop("command"))
    parameters = inspect.signature(function).parameters
    assert set(parameters) == set(flags) - {"local_rank", "all"}
    assert all(parameter.annotation is not parameter.empty for parameter in parameters.values())
    with pytest.raises(TypeError, match=rf"{function.__name__}\(\) got an unexpected .* 'epochs'"):
        function(epochs=3)
    assert not list(Path().iterdir())
