from .gate import ConfidenceGate
