from collections.abc import Sequence

import numpy as np
from mmengine.evaluator import BaseMetric
from mmseg.registry import METRICS


@METRICS.register_module()
class MediationMetric(BaseMetric):
    """In percent: top-1, how often each expert stops, false stops, and use of the mediator."""

    default_prefix = ""

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            result = {"top1": sample["pred_label"] == sample["gt_label"]}
            if "alive" in sample:
                alive = sample["alive"].tolist()
                result["false_stops"] = not alive[sample["true_expert"]]
                result["contested"] = sum(alive) > 1
                result.update({f"stopped{index}": not a for index, a in enumerate(alive)})
            self.results.append(result)

    def compute_metrics(self, results: list) -> dict[str, float]:
        return {
            key: round(100 * float(np.mean([r[key] for r in results])), 2) for key in results[0]
        }
