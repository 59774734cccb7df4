"""Commands about data and configs."""

import shlex
from argparse import Namespace

from mmengine import Config

from ..apis.configs import find_config, shipped_configs
from ..apis.data_check import check_config, describe
from ..apis.own_data import write_config
from ..datasets.mask_survey import parse_value
from ..errors import InputError
from ..files import atomic_write, require_absent
from ..resources import CONFIGS, base_reference
from .arguments import Commands, add_command, add_config_arguments, comma_list, config_from


def init(args: Namespace) -> None:
    """Write a config for your own folder of images and masks."""
    values = args.mask_values and [[*map(parse_value, v.split("+"))] for v in args.mask_values]
    mapping = write_config(
        args.data_dir,
        args.classes,
        args.out,
        mask_values=values,
        void=[parse_value(value) for value in args.void],
        mask_suffix=args.mask_suffix,
        exif=args.exif,
        seed=args.seed,
    )
    for value, name in mapping:
        print(f"  {value} -> {name or '(void)'}")
    out = shlex.quote(args.out)
    print(f"Wrote {args.out}. Next: mmseg-moe check {out} && mmseg-moe train {out}")


def check(args: Namespace) -> int:
    """Read all of a config's data, and report every problem."""
    reports = check_config(config_from(args))
    problems = {str(p): None for parts in reports.values() for r in parts for p in r.problems}
    print(describe(reports), *problems, f"{len(problems)} problem(s) found.", sep="\n")
    return int(bool(problems))


def configs(args: Namespace) -> None:
    """List the shipped configs, or start one of your own from one."""
    if args.name is None:
        if args.out:
            raise InputError("Name the config to start from")
        print(f"In {CONFIGS}:", *shipped_configs(), sep="\n  ")
        return
    path = find_config(args.name).resolve()
    if args.inherit:
        shipped = path.is_relative_to(CONFIGS)
        base = f'"{base_reference(path.relative_to(CONFIGS))}"' if shipped else repr(str(path))
        text = f"_base_ = {base}\n"
    else:
        text = Config.fromfile(str(path)).pretty_text
    if args.out is None:
        print(text, end="")
        return
    require_absent(args.out)
    with atomic_write(args.out) as stream:
        stream.write(text.encode())


def register(commands: Commands) -> None:
    parser = add_command(commands, init)
    parser.add_argument("data_dir", help="holds {images,masks}/{train,val}, or an MMSeg layout")
    parser.add_argument("--classes", type=comma_list, required=True, help="such as sky,road,car")
    parser.add_argument("--out", required=True, metavar="FILE.py")
    parser.add_argument(
        "--mask-values",
        type=comma_list,
        help="each class's value in the masks: a number, R:G:B or #rrggbb; join several with +",
    )
    parser.add_argument("--void", type=comma_list, default=[], help="mask values to ignore")
    parser.add_argument("--mask-suffix", default="", help="what masks add to a name, such as _mask")
    parser.add_argument(
        "--exif",
        choices=["auto", "apply", "ignore"],
        default="auto",
        help="whether masks match images as displayed (apply) or as stored (ignore)",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the split, where there is none")

    add_config_arguments(add_command(commands, check))

    parser = add_command(commands, configs)
    parser.add_argument("name", nargs="?", help="print this config, with its bases filled in")
    parser.add_argument("--inherit", action="store_true", help="inherit from it instead")
    parser.add_argument("--out", metavar="FILE.py", help="write it here")
