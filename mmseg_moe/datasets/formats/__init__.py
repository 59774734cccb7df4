"""Label formats. Each module has ``read(folder)``, which gives ``None`` for other formats."""
