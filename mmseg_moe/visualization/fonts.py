"""Names are drawn in an installed font that has their letters."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager, ft2font


@cache
def _installed() -> list[str]:
    # Not matplotlib's own list, which misses fonts that were installed after it was cached.
    paths = (path for path in font_manager.findSystemFonts() if "LastResort" not in path)
    return sorted(paths, key=lambda path: ("Regular" not in path, "Sans" not in path, path))


def _has_letters(path: str, text: str) -> bool:
    with suppress(OSError, RuntimeError):
        font = ft2font.FT2Font(path)
        return font.scalable and all(font.get_char_index(ord(letter)) for letter in text)
    return False


@cache
def text_and_font(name: str, index: int) -> tuple[str, str]:
    """The text to draw for class ``index``, and a font's path. Without a font, its number."""
    text = " ".join(name.split())[:24]
    usual = str(font_manager.findfont("DejaVu Sans"))
    if _has_letters(usual, text):
        return text, usual
    font = next((path for path in _installed() if _has_letters(path, text)), None)
    return (text, font) if font else (f"class {index}", usual)
