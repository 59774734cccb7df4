from typing import Any

from mmseg.models import SegDataPreProcessor


class LeanPreProcessor(SegDataPreProcessor):
    """The same values, without waiting for a GPU at each copy and each swap of channels."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.swaps: bool = self.channel_conversion  # type: ignore[has-type]
        self.channel_conversion = False

    def cast_data(self, data: Any) -> Any:
        self._non_blocking = self.device.type == "cuda"
        return super().cast_data(data)

    def forward(self, data: dict, training: bool = False) -> dict:
        images = self.cast_data(data["inputs"])
        if self.swaps and images[0].shape[0] == 3:
            images = [image.flip(0) for image in images]
        return super().forward({**data, "inputs": images}, training)
