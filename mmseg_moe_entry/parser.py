"""Every command's arguments. Nothing here imports torch."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Callable
from importlib import metadata
from typing import Any

AddCommand = Callable[[str, str], ArgumentParser]

MODEL = "a zoo name, a checkpoint, a work directory, a published folder or hf://OWNER/REPO"
DATA = "a folder or zip of labelled images"
SOURCE = f"{DATA}; or a config, as a file or a name from `mmseg-moe configs`"


class _Options(Action):
    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, _: Any = None
    ) -> None:
        from mmengine import DictAction

        bad = [value for value in values if "=" not in value]
        if bad:
            parser.error(f"--cfg-options takes KEY=VALUE, not {bad[0]!r}")
        DictAction([], self.dest)(parser, namespace, values)


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: object) -> None:  # type: ignore[override]
        print(metadata.version("mmseg-moe"))
        parser.exit()


def _config_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data-root", metavar="DIR", help="where a config's data set is")
    parser.add_argument(
        "--cfg-options", nargs="+", action=_Options, metavar="KEY=VALUE", help="change settings"
    )


def _reading_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading data folders")
    group.add_argument("--classes", help="such as background,road,car")
    group.add_argument(
        "--mask-values",
        help="each class's value in the masks: a number, R:G:B, #rrggbb, A+B, 1-9 or rest",
    )
    group.add_argument("--void", help="mask values to ignore")
    group.add_argument("--mask-suffix", default="", help="which masks, where images have several")
    group.add_argument(
        "--masks", action="append", metavar="FOLDER", help="where the masks are; once for each DATA"
    )
    group.add_argument("--images", default="", metavar="FOLDER", help="which folder of images")
    group.add_argument(
        "--exif",
        choices=["auto", "apply", "ignore"],
        default="auto",
        help="whether masks match images as displayed (apply) or as stored (ignore)",
    )
    group.add_argument(
        "--empty",
        choices=["background", "skip"],
        help="whether images without shapes hold nothing to label, or are yet to be labelled",
    )
    group.add_argument(
        "--group-by",
        metavar="folder|REGEX",
        help="keep images together by their folder, or by what this finds in their paths",
    )
    group.add_argument(
        "--seed", type=int, help="for training, and for a split that is drawn; by default 0"
    )


def _scale(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scale", choices=["tiles", "photos"], help="keep a larger image's scale, or shrink it"
    )


def _planning_arguments(parser: ArgumentParser, minutes: int, backbone: str | None) -> None:
    _reading_arguments(parser)
    parser.add_argument(
        "--minutes", type=float, metavar="N", help=f"the budget; by default {minutes}"
    )
    if backbone:
        kinds = (
            "dinov2-small, dinov2-base, mixture, r18, r18-fast, tiny, or a DINOv2's Hub "
            "name or folder"
        )
        parser.add_argument("--backbone", metavar="NAME", help=f"{kinds}; by default {backbone}")
        parser.add_argument(
            "--fps", type=float, metavar="N", help="predict this many images a second, here"
        )
        _scale(parser)


def _run_arguments(parser: ArgumentParser, training: bool = True) -> None:
    _config_arguments(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="for the log, the report and checkpoints")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes",
    )
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help=SUPPRESS)
    if training:
        parser.add_argument("--max-iters", type=int, metavar="N", help="scale the whole schedule")
        parser.add_argument(
            "--resume", action="store_true", help="continue the work directory's run"
        )
        parser.add_argument("--amp", action="store_true", help="bf16, or fp16 on an older GPU")


def _model_settings(parser: ArgumentParser) -> None:
    _scale(parser)
    parser.add_argument(
        "--threshold", action="append", metavar="CLASS=P", help="the probability that a class needs"
    )
    parser.add_argument(
        "--min-area", action="append", metavar="auto|CLASS=PIXELS", help="remove smaller regions"
    )
    parser.add_argument(
        "--detail",
        type=float,
        metavar="SHARE",
        help="how much of each image DINOv2 sees at full size, from 0 to 1; by default the model's",
    )


def _more_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "more_data", nargs="*", metavar="MORE_DATA", help="further folders to train on"
    )


def _training_commands(add: AddCommand) -> None:
    parser = add("train", "Train on a data folder, or by a config.")
    parser.add_argument("source", nargs="?", metavar="DATA|CONFIG", help=SOURCE)
    _more_data(parser)
    _planning_arguments(parser, 10, "dinov2-small, or dinov2-base on a GPU")
    _run_arguments(parser)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--fine-tune", metavar="MODEL", help="start from a model of other classes")
    start.add_argument("--stage-two-from", metavar="MODEL", help="skip stage 1: use this baseline")

    parser = add("check", "Read all the data, and report every problem.")
    parser.add_argument("source", metavar="DATA|CONFIG", help=SOURCE)
    _more_data(parser)
    parser.add_argument(
        "--all", action="store_true", help="list what becomes of every file, and every problem"
    )
    _reading_arguments(parser)
    _config_arguments(parser)

    parser = add("init", "Write the config that `train` would build for a data folder, to edit.")
    parser.add_argument("data", metavar="DATA", help=DATA)
    _more_data(parser)
    parser.add_argument("--out", required=True, metavar="FILE.py", help="the config to write")
    _planning_arguments(parser, 10, "dinov2-small, or dinov2-base on a GPU")

    parser = add("test", "Score a model on a data folder, or on a config's test data.")
    parser.add_argument("source", metavar="DATA|CONFIG", help=SOURCE)
    parser.add_argument("model", help=MODEL)
    _reading_arguments(parser)
    _run_arguments(parser, training=False)
    _model_settings(parser)
    parser.add_argument("--tta", action="store_true", help="test at several scales, and flipped")
    parser.add_argument("--out", metavar="DIR", help="save label maps here")
    parser.add_argument("--show-dir", metavar="DIR", help="save overlays here")
    parser.add_argument("--show", action="store_true", help="show each result in a window")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds for each window")
    parser.add_argument("--experts", action="store_true", help="report each expert's part")
    parser.add_argument(
        "--voc-server",
        choices=["comp5", "comp6"],
        help="predict VOC's test split into --out, as its server wants (comp6: with other data)",
    )

    parser = add("extend", "Add classes to a model, from labels of those alone.")
    parser.add_argument("model", help=MODEL)
    parser.add_argument(
        "source", metavar="DATA|CONFIG", help=f"{DATA}; or a mediated model's config"
    )
    _planning_arguments(parser, 3, None)
    _run_arguments(parser)

    parser = add("distill", "Train a small, fast model on a strong one's labels of your photos.")
    parser.add_argument("model", help=MODEL)
    parser.add_argument("data", metavar="DATA", help=DATA)
    parser.add_argument(
        "photos", nargs="*", metavar="PHOTOS", help="images or folders, with no labels"
    )
    _planning_arguments(parser, 20, "r18-fast")
    _run_arguments(parser)


def _model_commands(add: AddCommand) -> None:
    def with_model(name: str, text: str, out: str) -> ArgumentParser:
        parser = add(name, text)
        parser.add_argument("model", help=MODEL)
        parser.add_argument("--out", required=True, metavar=out, help="where to write")
        parser.add_argument("--config", help="use this config in place of the one in the model")
        _model_settings(parser)
        return parser

    parser = with_model("predict", "Write masks and overlays for images, folders or videos.", "DIR")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="images, folders or videos")
    parser.add_argument(
        "--polygons", choices=["coco", "labelme", "geojson"], help="write the regions' outlines too"
    )
    parser.add_argument("--probabilities", action="store_true", help="write those too, as .npy")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take each Nth frame")
    parser.add_argument("--explain", action="store_true", help="draw the weight maps too")
    parser.add_argument("--exact", action="store_true", help="keep to fp32")
    parser.add_argument("--device", help="such as cpu or cuda:1")

    parser = add("suggest", "Pick unlike photos to label next, with outlines to correct.")
    parser.add_argument("model", help=MODEL)
    parser.add_argument("photos", nargs="+", metavar="PHOTOS", help="images or folders")
    parser.add_argument("--count", type=int, required=True, metavar="N", help="how many to pick")
    parser.add_argument("--out", required=True, metavar="DIR", help="a folder to open in LabelMe")

    parser = with_model("export", "Write an ONNX graph that equals `predict`.", "FILE.onnx")
    parser.add_argument(
        "--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="fix the input's size"
    )

    parser = with_model("publish", "Write a model for others: weights, a card and a config.", "DIR")
    parser.add_argument("--half", action="store_true", help="store filters in fp16")
    parser.add_argument(
        "--without-backbone", action="store_true", help="refer to a frozen public backbone"
    )
    parser.add_argument("--terms", metavar="TEXT", help="for the card: how the model may be used")
    parser.add_argument(
        "--credit", metavar="TEXT", help="for the card: the data, and who labelled it"
    )
    add("zoo", "List the trained models that ship with the package.")


def _research_commands(add: AddCommand) -> None:
    parser = add("prepare", "Download a public data set, and put it where the configs expect it.")
    parser.add_argument("name", choices=["voc", "ade20k"], help="VOC 2012 with SBD, or ADE20K")
    parser.add_argument("--data-root", metavar="DIR", help="put it here instead")
    parser.add_argument("--archives", metavar="DIR", help="where its archives are, or are to go")

    parser = add("compare", "Compare finished runs, or train configs and compare them.")
    parser.add_argument(
        "sources", nargs="+", metavar="RUN|CONFIG", help="the first is the baseline"
    )
    parser.add_argument("--out", metavar="FILE", help="a .csv, .md or .tex table, and a page")
    parser.add_argument(
        "--vary", nargs="+", metavar=("KEY", "VALUE"), help="make a variant for each value"
    )
    parser.add_argument(
        "--rates",
        nargs="+",
        type=float,
        metavar="LR",
        help="show each variant at its best of these",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="runs of each config; by default 1")
    parser.add_argument(
        "--work-dir", metavar="DIR", help="for the runs; by default work_dirs/compare"
    )
    parser.add_argument("--max-iters", type=int, metavar="N", help="scale each config's schedule")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="runs at once on each GPU; by default 1"
    )
    _config_arguments(parser)


def _other_commands(add: AddCommand) -> None:
    parser = add("demo", "Train on drawn scenes, with nothing to download.")
    parser.add_argument(
        "--work-dir", default="work_dirs/demo", metavar="DIR", help="for the data and the run"
    )
    parser.add_argument("--max-iters", type=int, metavar="N", help="steps")

    parser = add("configs", "List the shipped configs, or start one of your own from one.")
    parser.add_argument("name", nargs="?", help="print this config, with its bases filled in")
    parser.add_argument("--inherit", action="store_true", help="inherit from it instead")
    parser.add_argument("--out", metavar="FILE.py", help="write it here")

    parser = add(
        "sweep", "Tabulate and plot a mediated model's accuracy and cost over its threshold T."
    )
    parser.add_argument("source", metavar="CONFIG", help="a classifier's config")
    parser.add_argument("model", help=MODEL)
    parser.add_argument("--out", required=True, metavar="DIR", help="for the table and the plot")
    parser.add_argument("--thresholds", type=float, nargs="+", help="the values of T to try")
    _config_arguments(parser)

    parser = add(
        "superclasses", "Write a hierarchy file, from a classifier's confusions or from WordNet."
    )
    parser.add_argument("source", metavar="CONFIG", help="a classifier's config")
    parser.add_argument("model", nargs="?", help=MODEL)
    parser.add_argument("--out", required=True, metavar="FILE.json", help="the file to write")
    parser.add_argument("--count", type=int, default=2, help="how many clusters")
    parser.add_argument("--wordnet", metavar="FILE", help="ImageNet's wordnet.is_a.txt")
    parser.add_argument("--ancestor", default="n00021939", help="by default, 'artifact'")
    _config_arguments(parser)


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="mmseg-moe", description="From labelled images to a segmentation model in use."
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=SUPPRESS, help="show the version, and exit"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for group in (_training_commands, _model_commands, _research_commands, _other_commands):
        group(lambda name, text: commands.add_parser(name, help=text, description=text))
    return parser
