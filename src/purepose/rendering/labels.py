"""Rendering a line of text in any script."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

# For scripts that OpenCV's font lacks. Pillow looks for these in the system's font directories.
_FALLBACK_FONTS = (
    *(
        "NotoSansCJK-Regular.ttc",
        "NotoSansCJK-VF.ttc",
        "wqy-microhei.ttc",
        "wqy-zenhei.ttc",
        "DejaVuSans.ttf",
    ),
    *("msyh.ttc", "YuGothR.ttc", "malgun.ttf", "segoeui.ttf", "Nirmala.ttc", "LeelawUI.ttf"),  # Windows.
    *("Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc", "Arial Unicode.ttf"),  # macOS.
)
_UNASSIGNED_CHARACTER = "\U0010fffd"
TextRenderer = Callable[[str, int], np.ndarray]


@lru_cache(256)
def render_text(text: str, font_size: int) -> np.ndarray:
    """Return glyph coverage (height, width) as bytes. A character that no font has is shown as `U+652F`."""
    for render in _iterate_renderers():
        if all(_has_glyph(render, character) for character in text):
            return render(text, font_size)
    escaped = (each if _has_glyph(_render_builtin, each) else f"U+{ord(each):04X} " for each in text)
    return _render_builtin("".join(escaped), font_size)


def _iterate_renderers() -> Iterator[TextRenderer]:
    yield _render_builtin
    yield from filter(None, map(_load_renderer, _FALLBACK_FONTS))


@cache
def _load_renderer(font_name: str) -> TextRenderer | None:
    with suppress(OSError):
        return partial(_render_truetype, ImageFont.truetype(font_name))
    return None


@cache
def _has_glyph(render: TextRenderer, character: str) -> bool:
    if character.isascii() or "\ud800" <= character <= "\udfff":  # A surrogate is an undecodable file name.
        return character.isascii()
    return not np.array_equal(render(character, 16), render(_UNASSIGNED_CHARACTER, 16))


def _render_builtin(text: str, font_size: int) -> np.ndarray:
    font, origin = cv2.FontFace("sans"), (font_size // 4, font_size)
    left, _, width, _ = cv2.getTextSize((0, 0), text, origin, font, font_size)
    coverage = np.zeros((font_size * 4 // 3, left + width + font_size // 4), np.uint8)
    cv2.putText(coverage, text, origin, (255,), font, font_size)
    return coverage


def _render_truetype(font: ImageFont.FreeTypeFont, text: str, font_size: int) -> np.ndarray:
    font = font.font_variant(size=font_size)
    coverage = Image.new("L", (round(font.getlength(text)) + font_size // 2, font_size * 4 // 3))
    ImageDraw.Draw(coverage).text((font_size // 4, font_size), text, 255, font, anchor="ls")
    return np.asarray(coverage)
