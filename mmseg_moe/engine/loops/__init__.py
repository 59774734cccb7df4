"""Training, validation and test loops."""

from .batched_loops import BatchedTestLoop, BatchedValLoop
from .cross_validation_loop import CrossValidationLoop
from .fast_loop import FastTrainLoop
from .resumable_loop import ResumableTrainLoop
from .stored_feature_loop import StoredFeatureLoop
