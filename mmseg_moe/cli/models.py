"""Commands that use a trained model."""

import sys
from argparse import Namespace

from ..apis import load_model
from ..apis import publish as publishing
from ..apis.predict import predict_files
from ..apis.zoo import zoo_table
from .arguments import MODEL_HELP, Commands, add_command


def predict(args: Namespace) -> int:
    """Write label maps and colour overlays for images or folders."""
    predictor = load_model(args.model, config=args.config, device=args.device)
    failures = predict_files(predictor, args.inputs, args.out, explain=args.explain)
    print(f"Results are in {args.out}")
    if failures:
        print(f"mmseg-moe: {len(failures)} file(s), named above, were not read", file=sys.stderr)
    return int(bool(failures))


def export(args: Namespace) -> None:
    """Write an ONNX graph that takes images of any size."""
    publishing.export_onnx(load_model(args.model, config=args.config, device="cpu"), args.out)
    print(f"Wrote {args.out}")


def publish(args: Namespace) -> None:
    """Turn a run into a safetensors file like the zoo's."""
    predictor = load_model(args.model, config=args.config, device="cpu")
    print(f"Wrote {publishing.publish(predictor, args.out, half=args.half)}")


def zoo(args: Namespace) -> None:
    """List the trained models that ship with the package."""
    print(zoo_table())


def register(commands: Commands) -> None:
    parsers = {run: add_command(commands, run) for run in (predict, export, publish)}
    for parser, out in zip(parsers.values(), ("DIR", "FILE.onnx", "DIR"), strict=True):
        parser.add_argument("model", help=MODEL_HELP)
        parser.add_argument("--out", required=True, metavar=out)
        parser.add_argument("--config", help="only for a checkpoint from MMSeg's own tools")
    parsers[predict].add_argument("inputs", nargs="+", metavar="INPUT", help="images or folders")
    parsers[predict].add_argument("--explain", action="store_true", help="draw the weight maps too")
    parsers[predict].add_argument("--device", help="such as cpu or cuda:1")
    parsers[publish].add_argument("--half", action="store_true", help="store filters in fp16")
    add_command(commands, zoo)
