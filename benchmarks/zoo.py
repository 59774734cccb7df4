"""Train a model of the zoo, and publish it with its card. The same command resumes."""

import shutil
from pathlib import Path
from typing import NamedTuple

from mmseg_moe import load_model
from mmseg_moe.apis.distill import ModelLabels

from .data_sets import EXPORTS
from .runs import command, parser_with_folders, run_folder

CAMVID = (
    "The images and labels are CamVid's, by Gabriel Brostow, Julien Fauqueur and Roberto Cipolla, "
    "at 480×360 as SegNet's authors prepared them."
)
FACADES = "the authors of a-hwang/building-facade-segmentation on GitHub"
NON_COMMERCIAL = "CC BY-NC 4.0, like its data: for non-commercial use only, with credit."
ATTRIBUTION = "CC BY 4.0, like its data: for any use, with credit."
RESNET = " The ResNet-18 stage has torchvision's ImageNet weights."
EVERY_THIRD_FRAME = f"val_dataloader.dataset.indices={list(range(0, 101, 3))}".replace(" ", "")


class Entry(NamedTuple):
    data: str
    terms: str
    credit: str
    has_resnet: bool = True


MODELS = {
    "streets": Entry("CamVid", NON_COMMERCIAL, CAMVID),
    "streets-fast": Entry(
        "CamVid",
        NON_COMMERCIAL,
        f"{CAMVID} 100 more photos, from {FACADES} (CC BY 4.0), are model-labelled by streets.",
    ),
    "clothes": Entry(
        EXPORTS["clothes"],
        "Apache-2.0, like its data: for any use, with credit.",
        "The images and labels are Clothing Co-Parsing's, by Wei Yang, Ping Luo and Liang Lin.",
    ),
    "facades": Entry(EXPORTS["facades"], ATTRIBUTION, f"The images and labels are from {FACADES}."),
    "potholes": Entry(
        EXPORTS["potholes"],
        ATTRIBUTION,
        "The images and labels are from the authors of the Roboflow Universe set in "
        "Srikanta1122/Image_Segmentation_By_YOLOv8 on GitHub.",
    ),
    "voc": Entry(
        "VOCdevkit/VOC2012",
        "For research only. The photos that it learnt from are under Flickr's terms.",
        "The images and labels are PASCAL VOC 2012's, by Mark Everingham, Luc Van Gool, "
        "Christopher Williams, John Winn and Andrew Zisserman.",
        has_resnet=False,
    ),
}


ON_VOC = ("voc-moe-spnet", "voc-moe-spnet-baseline", "voc-fcn-ahfa", "voc-fcn-ahfa-baseline")
MODELS.update(dict.fromkeys(ON_VOC, MODELS["voc"]))


def label_photos(photos: Path, folder: Path) -> Path:
    if not (folder / "model-labelled.txt").exists():
        teacher = load_model("streets")
        labels = ModelLabels(folder, teacher)
        teacher.fast = True
        for photo in sorted(photos.glob("*.jpg")):
            labels.add(str(photo), teacher(photo))
        (folder / "model-labelled.txt").write_text("\n".join(sorted(labels.names.values())))
    return folder


def adapt_card(card: Path, name: str, config: str) -> None:
    """In the zoo, a model goes by its name, and has its training config."""
    text = card.read_text("utf-8").partition("<!--")[0].replace(f"{name}.safetensors", name)
    text = text.replace(f"{name}.py", f"[its config](../configs/{config}.py)")
    text = text.replace(repr(name), f'"{name}"')  # as ruff has it
    line = f"python -m benchmarks.zoo {name} --data-root data"
    card.write_text(f"{text}## Reproducing\n\n```sh\n{line}\n```\n", "utf-8")


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("name", choices=list(MODELS))
    args = parser.parse_args()
    entry = MODELS[args.name]
    folder = run_folder(args.work_dir, "zoo", args.name)
    options = [EVERY_THIRD_FRAME] if entry.data == "CamVid" else []
    if args.name == "streets-fast":
        photos = label_photos(args.data_root / EXPORTS["facades"] / "train", folder / "photos")
        options.append(f"train_dataloader.dataset.datasets.1.data_root={photos}")
    config = f"zoo/{args.name.replace('-', '_')}"
    data = args.data_root / entry.data
    run = config, "--resume", "--data-root", data, "--work-dir", folder / "run"
    command("train", *run, *["--cfg-options", *options] if options else [])
    card = "--terms", entry.terms + (RESNET if entry.has_resnet else ""), "--credit", entry.credit
    shutil.rmtree(folder / "published", ignore_errors=True)
    out = folder / "published" / f"{args.name}.safetensors"
    command("publish", folder / "run", "--out", out, "--half", "--without-backbone", *card)
    adapt_card(out.with_suffix(".md"), args.name, config)


if __name__ == "__main__":
    main()
