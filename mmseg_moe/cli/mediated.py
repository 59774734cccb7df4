"""Commands for Mediated Experts."""

import json
from argparse import Namespace
from pathlib import Path

from ..apis import extend as extending
from ..apis import sweep as sweeping
from ..apis.configs import scale_schedule
from ..apis.held_out import confusion_matrix
from ..datasets.class_folders import class_names
from ..errors import InputError
from ..files import atomic_write, require_absent
from ..superclasses import cluster_confusions, split_by_ancestor
from .arguments import (
    MODEL_HELP,
    Commands,
    add_command,
    add_config_arguments,
    add_training_arguments,
    config_from,
)


def sweep(args: Namespace) -> None:
    """Tabulate and plot a mediated model's accuracy and cost over its threshold T."""
    cfg = config_from(args)
    cfg.work_dir = args.out
    result = sweeping.sweep(cfg, args.checkpoint, args.out, args.thresholds)
    print(sweeping.table(result["val"]))
    if "chosen_T" in result:
        print(f"Chosen on the images held out from training: T = {result['chosen_T']:g}")


def superclasses(args: Namespace) -> None:
    """Write a hierarchy file, from a trained classifier's confusions or from WordNet."""
    require_absent(args.out)
    cfg = config_from(args)
    if bool(args.checkpoint) == bool(args.wordnet):
        raise InputError("Give either a checkpoint to cluster or --wordnet")
    if args.wordnet:
        data = cfg.train_dataloader.dataset
        classes = class_names(Path(data.data_root, data.split))
        groups = split_by_ancestor(args.wordnet, classes, args.ancestor)
    else:
        groups = cluster_confusions(*confusion_matrix(cfg, args.checkpoint), args.count)
    with atomic_write(args.out) as stream:
        stream.write(json.dumps(groups, indent=1).encode())
    print(f"Wrote {args.out}:", ", ".join(f"{n} ({len(group)})" for n, group in groups.items()))


def extend(args: Namespace) -> None:
    """Add a superclass to a trained mediated model, leaving its old experts as they are."""
    cfg = config_from(args)
    if args.max_iters is None:
        scale_schedule(cfg, max(1, round(extending.SHARE_OF_STEPS * cfg.train_cfg.max_iters)))
    extending.extend(args.model, cfg)


def register(commands: Commands) -> None:
    parser = add_command(commands, sweep)
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help=MODEL_HELP)
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--thresholds", type=float, nargs="+", default=sweeping.THRESHOLDS)

    parser = add_command(commands, superclasses)
    add_config_arguments(parser)
    parser.add_argument("checkpoint", nargs="?", help=MODEL_HELP)
    parser.add_argument("--out", required=True, metavar="FILE.json")
    parser.add_argument("--count", type=int, default=2, help="how many clusters")
    parser.add_argument("--wordnet", metavar="FILE", help="ImageNet's wordnet.is_a.txt")
    parser.add_argument("--ancestor", default="n00021939", help="by default, 'artifact'")

    parser = add_command(commands, extend)
    parser.add_argument("model", help=MODEL_HELP)
    add_training_arguments(parser)
