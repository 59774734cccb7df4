"""Users' text in a CSV file."""


def as_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
