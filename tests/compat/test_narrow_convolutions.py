import pytest
from mmengine import ConfigDict
from mmseg.registry import MODELS


@pytest.mark.parametrize(("width", "safe"), [(4, False), (16, True)])
def test_a_narrow_resnet_stays_channels_first(width, safe):
    backbone = dict(type="ResNet", depth=18, stem_channels=width, base_channels=width)
    head = dict(type="FCNHead", in_channels=8 * width, channels=4, num_classes=3)
    model = dict(type="LeanEncoderDecoder", backbone=backbone, decode_head=head, channels_last=True)
    built = MODELS.build(ConfigDict(model))
    assert built.channels_last == safe != built.backbone.conv1.weight.is_contiguous()
