"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable

from mmengine import Config, DictAction

from ..apis.configs import load_config, use_mixed_precision

Commands = _SubParsersAction
MODEL_HELP = "a zoo name, a checkpoint, a work directory, a published folder or hf://OWNER/REPO"


def add_command(commands: Commands, run: Callable[[Namespace], int | None]) -> ArgumentParser:
    parser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_config_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a file, or a name from `mmseg-moe configs`")
    parser.add_argument("--data-root", metavar="DIR", help="where the data set is")
    parser.add_argument(
        "--cfg-options", nargs="+", action=DictAction, metavar="KEY=VALUE", help="change settings"
    )


def add_run_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="for logs and checkpoints")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument(
        "--local_rank", "--local-rank", type=int, default=0, help="set by launchers"
    )


def add_training_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--max-iters", type=int, metavar="N", help="scale the whole schedule")
    parser.add_argument("--resume", action="store_true", help="continue the work directory's run")
    parser.add_argument("--amp", action="store_true", help="mixed precision; bf16 on a CPU")


def config_from(args: Namespace) -> Config:
    cfg = load_config(
        args.config,
        data_root=args.data_root,
        max_iters=getattr(args, "max_iters", None),
        work_dir=getattr(args, "work_dir", None),
        options=args.cfg_options,
    )
    cfg.launcher = getattr(args, "launcher", "none")
    cfg.resume = getattr(args, "resume", False) or cfg.get("resume", False)
    if getattr(args, "amp", False):
        use_mixed_precision(cfg)
    return cfg


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
