"""The training step as a CUDA graph, which ``FastTrainLoop`` uses."""
