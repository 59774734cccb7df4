from mmengine.model import BaseTTAModel
from mmseg.registry import MODELS
from mmseg.utils import SampleList


@MODELS.register_module()
class LeanTTAModel(BaseTTAModel):
    """Multi-scale and flip testing in bounded memory.

    Unlike ``SegTTAModel``, it takes the sigmoid of a binary head once, not twice.
    """

    def test_step(self, data: dict) -> SampleList:
        views = []
        for inputs, samples in zip(data["inputs"], data["data_samples"], strict=True):
            batch = self.module.data_preprocessor({"inputs": inputs, "data_samples": samples})
            pairs = zip(batch["inputs"], batch["data_samples"], strict=True)
            views.append([(s, self.module.logit_rows(image, s.metainfo)) for image, s in pairs])
        return self.merge_preds(list(zip(*views, strict=True)))

    def merge_preds(self, data_samples_list: list) -> SampleList:
        return [
            self.module.label(views[0][0], [logits for _, logits in views])
            for views in data_samples_list
        ]
