class InputError(ValueError):
    """A fault in what the user gave us. The command line prints it without a traceback."""
