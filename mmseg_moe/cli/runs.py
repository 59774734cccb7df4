"""Commands that train and test."""

from argparse import Namespace

from ..apis import runs
from ..apis.configs import start_at_stage_two
from ..apis.demo import run_demo
from .arguments import (
    MODEL_HELP,
    Commands,
    add_command,
    add_run_arguments,
    add_training_arguments,
    config_from,
)


def demo(args: Namespace) -> None:
    """Train a baseline and a mixture on drawn scenes, and picture the experts."""
    run_demo(args.work_dir, args.max_iters)


def train(args: Namespace) -> None:
    """Train a config."""
    cfg = config_from(args)
    if args.stage_two_from:
        start_at_stage_two(cfg, args.stage_two_from)
    if args.fine_tune:
        cfg.fine_tune_from = args.fine_tune
    runs.train(cfg)


def test(args: Namespace) -> None:
    """Score a checkpoint on a config's test data."""
    cfg = config_from(args)
    if args.show:
        hook = {"draw": True, "interval": 1, "show": True, "wait_time": args.wait_time}
        cfg.default_hooks.visualization = {"type": "SegVisualizationHook", **hook}
    runs.test(
        cfg,
        args.checkpoint,
        tta=args.tta,
        out=args.out,
        show_dir=args.show_dir,
        experts=args.experts,
        voc_server=args.voc_server,
    )


def register(commands: Commands) -> None:
    parser = add_command(commands, demo)
    parser.add_argument("--work-dir", default="work_dirs/demo", metavar="DIR")
    parser.add_argument("--max-iters", type=int, metavar="N", help="steps for each model")

    parser = add_command(commands, train)
    add_training_arguments(parser)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--fine-tune", metavar="MODEL", help="start from a model of other classes")
    start.add_argument("--stage-two-from", metavar="MODEL", help="skip stage 1: use this baseline")

    parser = add_command(commands, test)
    add_run_arguments(parser)
    parser.add_argument("checkpoint", help=MODEL_HELP)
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
