"""``report.html``: what a run scored, and where it fails."""

from .hook import ReportHook

__all__ = ["ReportHook"]
