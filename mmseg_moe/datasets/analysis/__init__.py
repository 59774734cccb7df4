"""What the files hold: statistics, duplicates, splits, and problems."""
