import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmseg_moe.datasets.problems import DataProblem
from mmseg_moe.utils.console import show, track
from mmseg_moe.utils.errors import InputError
from mmseg_moe.utils.outputs import Output

from .file_names import find_inputs
from .image_sources import is_several
from .predictor import BasePredictor


class ClassPredictor(BasePredictor):
    """Call it with an image, for each class's probability."""

    @torch.no_grad()
    def __call__(self, image: Any) -> Any:
        if is_several(image):
            return [self(one) for one in image]
        return self.model.test_step(self.pack(self.read(image)))[0].pred_score.cpu().numpy()

    probabilities = __call__

    def write_results(
        self, inputs: Sequence[str | Path], out: str | Path, **options: Any
    ) -> list[str]:
        if options.get("explain") or options.get("polygons"):
            raise InputError("--explain and --polygons are for segmentation models")
        output = Output(Path(out, "predictions.json")).require_free()
        names, failures = find_inputs(inputs, Path(out))
        rankings = {}
        for file in track(names, "Predicting", len(names)):
            try:
                scores = self(file)
            except DataProblem as problem:
                failures.append(str(problem))
                continue
            best = np.argsort(-scores)[:5]
            rankings[str(file)] = {self.classes[k]: round(float(scores[k]), 4) for k in best}
        for failure in failures:
            show(failure, sys.stderr)
        output.write(json.dumps(rankings, indent=1))
        return failures
