"""How a module says what its parts are for: by a ``roles`` method, at any depth of a model."""

from enum import Enum, auto

from torch import nn


class Role(Enum):
    GATE = auto()  # starts neutral, and is held so in the first stage
    SCORE = auto()  # belongs to one set of classes, so fine-tuning starts it afresh
    EXPERT = auto()  # a list to which `extend` may add
    MEDIATION = auto()  # grows with the number of experts or classes


Roles = dict[Role, list[nn.Module]]


def modules_with_role(model: nn.Module, role: Role) -> list[nn.Module]:
    speakers = (module for module in model.modules() if hasattr(module, "roles"))
    return [part for module in speakers for part in module.roles().get(role, ())]  # type: ignore[operator]


def keys_with_role(model: nn.Module, role: Role) -> list[str]:
    parts = set(modules_with_role(model, role))
    named = ((name, module) for name, module in model.named_modules() if module in parts)
    return [key for name, module in named for key in module.state_dict(prefix=f"{name}.")]
