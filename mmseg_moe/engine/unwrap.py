from mmengine.model import BaseModel, BaseTTAModel, is_model_wrapper
from mmengine.runner import Runner


def unwrap_model(runner: Runner) -> BaseModel:
    """The runner's model without its DDP and TTA wrappers."""
    model = runner.model
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model
