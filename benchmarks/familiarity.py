"""Which images the study's models flag as unfamiliar, and the scale that they give larger ones."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

from mmseg_moe import load_model
from mmseg_moe.datasets.labelled_folder import evenly_spaced
from mmseg_moe.inference.familiarity import Look
from mmseg_moe.inference.predictor import Predictor
from mmseg_moe.inference.scaling import NOTES

from .data_sets import STUDIED, labelled_and_new
from .record import markdown
from .runs import parser_with_folders, run_folder
from .study import OURS

OWN_IMAGES = 40
OTHER_IMAGES = 10  # for each further column


def count(verdicts: Sequence[bool]) -> str:
    return f"{sum(verdicts)} of {len(verdicts)}"


def mosaic(image: Image.Image) -> Image.Image:
    return Image.fromarray(np.tile(np.atleast_3d(np.asarray(image)), (2, 2, 1)).squeeze())


def time_share(model: Predictor, image: Image.Image) -> str:
    start = time.perf_counter()
    model(image)
    whole = time.perf_counter() - start
    prepared = model.prepare(image)
    features = [torch.ones(384)]
    start = time.perf_counter()
    Look.of(prepared.pixels, prepared.raster.pixels.shape, features)
    return f"{(time.perf_counter() - start) / whole:.1%}"


def measure(model: Predictor, own: list[Image.Image], others: list[Image.Image]) -> list[str]:
    few = evenly_spaced(own, OTHER_IMAGES)
    kinds = [
        own,
        [image.convert(own[0].mode) for image in evenly_spaced(others, 2 * OTHER_IMAGES)],
        [ImageEnhance.Brightness(image).enhance(0.15) for image in few],
        [image.filter(ImageFilter.GaussianBlur(image.width / 200)) for image in few],
    ]
    cells = [count([bool(model.result(image).unfamiliar) for image in kind]) for kind in kinds]
    larger = {
        "tiles": map(mosaic, few),
        "photos": (image.resize((2 * image.width, 2 * image.height)) for image in few),
    }
    for scale, images in larger.items():
        cells.append(count([NOTES[scale] in model.prepare(image).note for image in images]))
    return [*cells, time_share(model, own[0])]


def main() -> None:
    parser = parser_with_folders(__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIED, default=STUDIED)
    args = parser.parse_args()
    images: dict[str, list] = {}
    for name in STUDIED:
        files = sorted(
            labelled_and_new(name, args.data_root, args.work_dir)[1].glob("images/**/*.*")
        )
        images[name] = [*map(Image.open, evenly_spaced(files, OWN_IMAGES))]
    rows = []
    for name in args.only:
        model = load_model(run_folder(args.work_dir, "study", name, OURS) / "run")
        others = [image for other in images if other != name for image in images[other]]
        rows.append([name, *measure(model, images[name], others)])
        print(rows[-1], flush=True)
    flagged = ["Its own", "Other subjects", "Dark", "Blurred"]
    print(markdown(["Model", *flagged, "Mosaics kept", "Enlargements shrunk", "Time"], rows))


if __name__ == "__main__":
    main()
