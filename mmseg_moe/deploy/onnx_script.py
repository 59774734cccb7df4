"""The script that `export` writes beside a graph. It is copied from the next line on."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

MODEL = Path(__file__).with_name("model.onnx")


def predict(session: onnxruntime.InferenceSession, image: Image.Image) -> np.ndarray:
    """H×W class indices. The graph does all resizing and scaling."""
    image = ImageOps.exif_transpose(image) or image
    if session.get_inputs()[0].shape[1] == 3:
        image = image.convert("RGB")
    pixels = np.atleast_3d(np.asarray(image, np.float32)).transpose(2, 0, 1)
    logits = session.run(None, {"image": pixels[None]})[0][0]
    if len(logits) == 1:
        threshold = json.loads(metadata(session)["mmseg_moe"])["threshold"]
        return logits[0] > np.log(threshold / (1 - threshold))
    return logits.argmax(0)


def metadata(session: onnxruntime.InferenceSession) -> dict[str, str]:
    return session.get_modelmeta().custom_metadata_map


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(f"Usage: python {sys.argv[0]} PHOTO MASK.png")
    session = onnxruntime.InferenceSession(str(MODEL), providers=["CPUExecutionProvider"])
    labels = predict(session, Image.open(sys.argv[1])).astype(np.uint8)
    mask = Image.fromarray(labels)
    mask.putpalette(np.array(json.loads(metadata(session)["palette"]), np.uint8).tobytes())
    with open(sys.argv[2], "xb") as stream:  # an existing file is not replaced
        mask.save(stream, "PNG")
    for index, name in enumerate(json.loads(metadata(session)["classes"])):
        print(f"{name}: {(labels == index).sum()} pixels")


if __name__ == "__main__":
    main()
