"""Several finished runs side by side: reading them, their tables, and the files."""
