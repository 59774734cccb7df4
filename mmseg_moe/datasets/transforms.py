import cv2
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from ..errors import InputError
from .images import read_image, require_same_size
from .masks import read_raw_mask

KNOWN_LOADERS = ("LoadSceneImage", "LoadSceneMask", "LoadImageFromFile", "LoadAnnotations")


@TRANSFORMS.register_module()
class LoadSceneImage(BaseTransform):
    """Like ``LoadImageFromFile``, but never misaligned with the mask, truncated or clipped."""

    def transform(self, results: dict) -> dict:
        image = read_image(
            results["img_path"], results.get("seg_map_path"), results.get("exif", "auto")
        )
        results["img"] = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)  # MMSeg's pipelines carry BGR
        results["img_shape"] = results["ori_shape"] = image.shape[:2]
        return results


@TRANSFORMS.register_module()
class LoadSceneMask(BaseTransform):
    """Like ``LoadAnnotations``, through a ``SceneDataset``'s mapping. No mask is no error."""

    def transform(self, results: dict) -> dict:
        path = results.get("seg_map_path")
        if path is None:
            return results
        if "mask_coding" not in results:
            raise InputError("LoadSceneMask needs the dataset's type to be SceneDataset")
        mask = read_raw_mask(path, results["exif"])
        require_same_size(results["ori_shape"], mask.codes.shape, path)
        results["gt_seg_map"] = results["mask_coding"].decode(mask)
        results["seg_fields"].append("gt_seg_map")
        return results
