"""Training, validation and test loops."""

from .batched_loops import BatchedTestLoop, BatchedValLoop
from .fast_loop import FastTrainLoop
from .resumable_loop import ResumableTrainLoop
from .stored_feature_loop import StoredFeatureLoop

__all__ = [
    "BatchedTestLoop",
    "BatchedValLoop",
    "FastTrainLoop",
    "ResumableTrainLoop",
    "StoredFeatureLoop",
]
