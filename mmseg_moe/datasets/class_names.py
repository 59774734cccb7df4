"""Class names with a meaning of their own."""

BACKGROUND = "background"  # what no shape covers


def is_background(name: str) -> bool:
    return name.strip("_ ").lower() in (BACKGROUND, "bg", "unlabeled", "unlabelled")
