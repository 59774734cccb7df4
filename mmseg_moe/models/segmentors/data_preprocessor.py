from typing import Any

from mmseg.models import SegDataPreProcessor


class LeanPreProcessor(SegDataPreProcessor):
    """The same values, without waiting for a GPU at each copy and each swap of channels."""

    def __init__(self, bgr_to_rgb: bool = False, rgb_to_bgr: bool = False, **kwargs: Any) -> None:
        if bgr_to_rgb and rgb_to_bgr:
            raise ValueError("Set bgr_to_rgb or rgb_to_bgr, not both")
        super().__init__(**kwargs)
        self.swaps = bgr_to_rgb or rgb_to_bgr

    def cast_data(self, data: Any) -> Any:
        self._non_blocking = self.device.type == "cuda"
        return super().cast_data(data)

    def forward(self, data: dict, training: bool = False) -> dict:
        images = self.cast_data(data["inputs"])
        if self.swaps and images[0].shape[0] == 3:
            images = [image.flip(0) for image in images]
        return super().forward({**data, "inputs": images}, training)
