"""Files, configs, the console and errors. Importing this package imports nothing else."""
