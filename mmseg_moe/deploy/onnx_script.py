"""The script that `export` writes beside a graph. It is copied from the next line on."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

from mmseg_moe.ops.regions import with_thresholds, without_small_regions

MODEL = Path(__file__).with_name("model.onnx")


def read(path: str, bands: int, depth: str | None) -> np.ndarray:
    """H×W×bands, upright. ``depth`` is ``None`` for a model of photos."""
    image: Image.Image = Image.open(path)
    is_deep = ";16" in str(image.tile) or image.mode[0] in "IF"  # type: ignore[attr-defined]
    found = "float" if image.mode == "F" else "16-bit" if is_deep else "8-bit"
    # Pillow drops the low bytes of deep colour, a TIFF's further bands, and its marks of no data.
    tags = getattr(image, "tag_v2", {})
    is_lossy = (is_deep or image.format == "JPEG2000") and len(image.getbands()) > 1
    is_lossy |= 42113 in tags or tags.get(277, 1) > max(3, bands)
    has_pages = getattr(image, "n_frames", 1) > 1 and image.format != "MPO"
    if found != (depth or "8-bit") or is_lossy or has_pages:
        raise ValueError(
            f"this script cannot read it as {depth or '8-bit'}; `mmseg-moe predict` may"
        )
    image = ImageOps.exif_transpose(image) or image
    mode = "RGBA" if bands == 4 else "RGB"
    pixels = np.atleast_3d(np.asarray(image if is_deep else image.convert(mode)))
    if bands == 1 and np.ptp(pixels, axis=2).max() <= 8:  # grey, saved as colour
        pixels = pixels[..., :1] if is_deep else pixels[..., 1:2]
    if pixels.shape[2] != bands or (bands == 4 and image.mode != "RGBA"):
        raise ValueError(f"the model takes {bands} band(s)")
    return pixels


def predict(session: onnxruntime.InferenceSession, path: str) -> np.ndarray:
    """H×W class indices. The graph does all resizing and scaling."""
    settings = json.loads(metadata(session)["mmseg_moe"])
    pixels = read(path, session.get_inputs()[0].shape[1], settings["depth"])
    if settings["size"] and list(pixels.shape[:2]) != settings["size"]:
        raise ValueError(f"the model takes only a height and a width of {settings['size']}")
    logits = session.run(None, {"image": pixels.astype(np.float32).transpose(2, 0, 1)[None]})[0][0]
    thresholds = settings["test_cfg"].get("thresholds")
    if len(logits) == 1:
        logits = np.concatenate([0 * logits, logits])
        thresholds = thresholds or [None, settings["threshold"]]
    scores = logits.transpose(1, 2, 0)
    if thresholds:
        scores = np.exp(scores - scores.max(2, keepdims=True))
        scores = with_thresholds(scores / scores.sum(2, keepdims=True), np.array(thresholds, float))
    return without_small_regions(scores.argmax(2), settings["test_cfg"])


def metadata(session: onnxruntime.InferenceSession) -> dict[str, str]:
    return session.get_modelmeta().custom_metadata_map


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(f"Usage: python {sys.argv[0]} PHOTO MASK.png")
    session = onnxruntime.InferenceSession(str(MODEL), providers=["CPUExecutionProvider"])
    try:
        labels = predict(session, sys.argv[1]).astype(np.uint8)
    except (OSError, ValueError) as error:
        sys.exit(f"{sys.argv[1]}: {error}")
    mask = Image.fromarray(labels)
    mask.putpalette(np.array(json.loads(metadata(session)["palette"]), np.uint8).tobytes())
    if Path(sys.argv[2]).exists():
        sys.exit(f"{sys.argv[2]} exists, and is not replaced")
    mask.save(sys.argv[2], "PNG")
    for index, name in enumerate(json.loads(metadata(session)["classes"])):
        print(f"{name}: {(labels == index).sum()} pixels")


if __name__ == "__main__":
    main()
