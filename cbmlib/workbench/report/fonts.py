"""Fonts for names in scripts that matplotlib's own font lacks, such as Chinese."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from matplotlib import font_manager, rc_context, rcParams


@contextmanager
def fonts_for(names: Iterable[object]) -> Iterator[str]:
    """Draw with whichever installed fonts have these letters. Yields those that none has."""
    families = list(rcParams["font.family"])
    lacking = {ord(letter) for name in names for letter in str(name) if letter.isprintable()}
    lacking -= _letters_of(font_manager.findfont(font_manager.FontProperties()))
    for font in font_manager.fontManager.ttflist if lacking else []:
        is_plain = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if is_plain and (found := lacking & _letters_of(font.fname)):
            families.append(font.name)
            lacking -= found
    with rc_context({"font.family": families}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield "".join(map(chr, sorted(lacking)))


def _letters_of(path: str) -> set[int]:
    with suppress(OSError, RuntimeError):  # it was removed, or has no outlines
        return set(font_manager.get_font(path).get_charmap())
    return set()
