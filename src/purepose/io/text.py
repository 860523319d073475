"""Tolerant parsing of text files: encodings, decimal commas and separators."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from purepose.errors import InputError, check_file_size

_THOUSANDS_OR_FRACTION = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SEPARATORS = r'\s;"\[\]()'


def read_text(path: Path, max_mebibytes: int = 2048) -> str:
    """Read UTF-8, UTF-16 or UTF-32 text with universal newlines. An invalid byte becomes U+FFFD."""
    check_file_size(path, max_mebibytes)
    content = path.read_bytes()  # Read once, since `path` may be a pipe.
    text = content.decode(json.detect_encoding(content), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    return json.loads(read_text(path))


def normalise_key(key: Any) -> str:
    """Map `cam_K`, `camK` and `Cam K` to `camk`."""
    return re.sub(r"[\s_-]", "", str(key)).lower()


def normalise_keys(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return {normalise_key(key): value for key, value in fields.items()}


def as_number(value: Any) -> float:
    """Convert a document's value. A number is taken as it is; only a string is parsed."""
    if value is None:
        raise InputError("expected a number, got null")
    return parse_number(value) if isinstance(value, str) else float(value)


def parse_number(text: str, commas_are_decimal: bool = False) -> float:
    """Parse a number with a decimal point or comma, and an ASCII or Unicode minus sign.

    Unless `commas_are_decimal`, reject one like `1,075`, whose comma may separate thousands.
    """
    text = text.strip().replace("−", "-")
    if not commas_are_decimal and _THOUSANDS_OR_FRACTION.fullmatch(text):
        raise InputError(
            f"'{text}' may be {text.replace(',', '')} or {text.replace(',', '.')}: write one of those"
        )
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"'{text[:40]}' is not a number") from None


def as_integer(value: Any) -> int:
    number = as_number(value)
    if not number.is_integer():
        raise InputError(f"'{value}' is not a whole number")
    return int(number)


def read_numbers(text: str, counts: tuple[int, ...]) -> list[float]:
    """Parse a list of numbers whose length is in `counts`.

    Commas are separators only if splitting without them gives no accepted length.
    """
    text = re.sub(r"#.*|^sep=.", "", text)  # Comments, and Excel's separator hint.
    if bracketed := re.search(r"\(\d+[.,]?\d*\)", text):
        raise InputError(
            f"'{bracketed[0][:40]}' may be a spreadsheet's negative number: write it with a sign"
        )
    tokens = [token for token in (field.strip(",") for field in re.split(f"[{_SEPARATORS}]", text)) if token]
    if len(tokens) not in counts:
        tokens = re.findall(f"[^,{_SEPARATORS}]+", text)
    if len(tokens) not in counts:
        expected_counts = " or ".join(map(str, counts))
        raise InputError(f"it should hold {expected_counts} numbers, and has {len(tokens)} words")
    has_fractions = any("," in token and not _THOUSANDS_OR_FRACTION.fullmatch(token) for token in tokens)
    return [parse_number(token, has_fractions) for token in tokens]
