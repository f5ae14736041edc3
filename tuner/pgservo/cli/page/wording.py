"""How the page writes figures, times and users' text."""

import re
from datetime import UTC, datetime

from pgservo.units import describe_duration

TIMES = "\N{MULTIPLICATION SIGN}"

# Controls, which XML forbids, half characters, and marks that reorder the text around them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def shortened(text: str, length: int) -> str:
    """On one line, and cut in the middle: names often differ only at the end."""
    text = " ".join(printable(text).split())
    tail = length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    sign = "\N{MINUS SIGN}" if ms < 0 else ""
    text = f"{abs(ms) / 1000:.1f} s" if 10_000 <= abs(ms) < 100_000 else None
    return sign + (text or describe_duration(abs(ms) / 1000)).replace(" ", "\N{NO-BREAK SPACE}")


def figure(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def ratio(value: float | None) -> str:
    return f"{figure(value)}{TIMES}" if value else ""


def interval(ends: tuple[float, float] | None) -> str:
    return "\N{EN DASH}".join(map(figure, ends)) if ends else ""


def moment(iso: str | None) -> str:
    """In UTC, to the minute."""
    return f"{datetime.fromisoformat(iso).astimezone(UTC):%Y-%m-%d %H:%M}" if iso else ""


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or f'{one}s'}"


def sentence(text: str) -> str:
    """A server's message starts in lower case, and has no full stop."""
    return text if text.endswith((".", "!", "?")) else f"{text[:1].upper()}{text[1:]}."
