"""``report.html``: what a run scored, and where it fails."""
