from .ahfa import AHFAHead
from .base import ExplainableHead
from .extended import ExtendedHead
from .fold_experts import FoldExpertsHead
from .mediated import MediatedHead
from .moe_sp import MoESPHead
from .moe_sp_plus import MoESPPlusHead
from .unlike_experts import UnlikeExpertsHead
