"""The public data sets: their classes, their layouts and where to get them."""

from mmseg.datasets import ADE20KDataset, CityscapesDataset, PascalVOCDataset
from mmseg.registry import DATASETS

from .scene_dataset import SceneDataset

CAMVID_COLOURS = {
    "sky": [128, 128, 128],
    "building": [128, 0, 0],
    "pole": [192, 192, 128],
    "road": [128, 64, 128],
    "pavement": [60, 40, 222],
    "tree": [128, 128, 0],
    "sign": [192, 128, 128],
    "fence": [64, 64, 128],
    "car": [64, 0, 128],
    "pedestrian": [64, 64, 0],
    "bicyclist": [0, 128, 192],
}


@DATASETS.register_module()
class CamVidScenes(SceneDataset):
    """CamVid at 480×360, with eleven classes. It takes the arguments of ``SceneDataset``."""

    METAINFO = {"classes": tuple(CAMVID_COLOURS), "palette": list(CAMVID_COLOURS.values())}
    LAYOUT = "  train/  trainannot/  val/  valannot/"
    SOURCE = "Get it from the CamVid folder of https://github.com/alexgkendall/SegNet-Tutorial"


@DATASETS.register_module()
class VOCScenes(SceneDataset):
    """PASCAL VOC 2012, with 21 classes. It takes the arguments of ``SceneDataset``."""

    METAINFO = PascalVOCDataset.METAINFO
    LAYOUT = (
        "  JPEGImages/  SegmentationClass/  ImageSets/Segmentation/{train,val}.txt\n"
        "  SegmentationClassAug/  ImageSets/Segmentation/aug.txt  (from SBD)"
    )
    SOURCE = (
        "`mmseg-moe prepare voc` downloads and converts it.\n"
        "To train without SBD: --cfg-options 'train_dataloader.dataset.extra_splits=[]'"
    )


@DATASETS.register_module()
class ADE20KScenes(SceneDataset):
    """ADE20K's SceneParse150. It takes the arguments of ``SceneDataset``."""

    METAINFO = ADE20KDataset.METAINFO
    LAYOUT = "  images/{training,validation}/  annotations/{training,validation}/"
    SOURCE = "`mmseg-moe prepare ade20k` downloads it."


@DATASETS.register_module()
class CityscapesScenes(SceneDataset):
    """Cityscapes, with its 19 scored classes. It takes the arguments of ``SceneDataset``.

    The config's ``mask_values`` read the published ``labelIds`` files, so nothing is converted.
    """

    METAINFO = CityscapesDataset.METAINFO
    LAYOUT = "  leftImg8bit/{train,val}/CITY/  gtFine/{train,val}/CITY/"
    SOURCE = (
        "Get leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from cityscapes-dataset.com"
    )


@DATASETS.register_module()
class COCOScenes(SceneDataset):
    """COCO under VOC's class names. The config's ``mask_values`` say which is which."""

    METAINFO = PascalVOCDataset.METAINFO
    LAYOUT = "  images/{train2017,val2017}/  annotations/{train2017,val2017}/"
    SOURCE = "Get the images and stuffthingmaps_trainval2017.zip by https://github.com/nightrome/cocostuff"
