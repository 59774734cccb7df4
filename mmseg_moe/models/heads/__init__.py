from .ahfa import AHFAHead
from .base import ExplainableHead
from .mediated import MediatedHead
from .moe_sp import MoESPHead
from .moe_sp_plus import MoESPPlusHead

__all__ = ["AHFAHead", "ExplainableHead", "MediatedHead", "MoESPHead", "MoESPPlusHead"]
