"""Finds the numbers in a text, however a person or a model wrote them."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from safla.learning import characters

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_LONGEST = 10_000
"""Characters. The time to read a number grows as the square of its length."""
_EXPONENT_DIGITS = 3
_SIGNS = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2012\u2013", "-") | {"\u2019": "'", "\u066b": ".", "\u066c": ",", "\u066a": "%"}
)
_NUMBER = re.compile(
    rf"""
    (?<![a-z\d.,^])                     # not the tail of a name or a power, as in Q3 or m^2
    (?P<minus>-)?
    (?P<digits>
        \d{{1,3}}(?:[ ']\d{{3}})+(?!\d)(?:[.,]\d+)?
      | \d+(?:[.,]\d+)*
      | \.\d+
    )
    (?:e(?P<exponent>[-+]?\d+))?
    (?P<denominator>(?:/\d+)*)
    (?:\ ?(?P<scale>{"|".join(_SCALES)})\b)?
    (?P<percent>\ ?(?:%|per\ ?cent\b))?
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A currency's letters, where they touch the amount: USD5, Rs.500.
_CURRENCY = re.compile(r"\b(?:[A-Z]{3}|Rs\.?|kr\.?)(?=\d)|\b[A-Z]{1,2}(?=\$)")


@dataclass(frozen=True)
class Number:
    """A number as written. `slack` is half its last decimal place, and zero for a whole number or a fraction."""

    value: Fraction
    slack: Fraction
    percent: bool


def find_numbers(text: str) -> list[Number]:
    """The numbers in `text`, in order. Dates such as 1.2.2024 or 1/2/2024 are not numbers."""
    # NFKC would turn 1½ into 11/2.
    if any(unicodedata.name(character, "").startswith("VULGAR FRACTION") for character in text):
        return []
    numbers = map(_read, _NUMBER.finditer(_normalised(text)))
    return [number for number in numbers if number is not None]


def _normalised(text: str) -> str:
    """With plain digits and signs, and no currency."""
    # NFKC alone would turn 10² into 102.
    text = "".join("^" if unicodedata.category(character) == "No" else character for character in text)
    text = _CURRENCY.sub("", characters.normalised(text).translate(_SIGNS))
    text = "".join(character for character in text if unicodedata.category(character) != "Sc").strip()
    if re.fullmatch(r"\( ?\d[\d.,' ]*\)", text):
        text = "-" + text[1:-1].strip()  # An accountant's negative.
    return re.sub(r"^- +", "-", text)


def _read(match: re.Match[str]) -> Number | None:
    if len(match[0]) > _LONGEST:
        return None
    digits = re.sub("[ ']", "", match["digits"])
    parts = _split(digits, grouped=digits != match["digits"])
    exponent = match["exponent"] or "0"
    denominator = match["denominator"].removeprefix("/") or "1"
    if parts is None or len(exponent.lstrip("+-")) > _EXPONENT_DIGITS or "/" in denominator or not Decimal(denominator):
        return None
    whole, decimals = parts
    unit = Fraction(10) ** (int(exponent) - len(decimals)) * _SCALES.get((match["scale"] or "").casefold(), 1)
    # Decimal, because int() refuses very long text.
    value = Fraction(Decimal(whole + decimals)) * unit / Fraction(Decimal(denominator))
    slack = unit / 2 if decimals and not match["denominator"] else Fraction(0)
    return Number(-value if match["minus"] else value, slack, bool(match["percent"]))


def _split(digits: str, *, grouped: bool) -> tuple[str, str] | None:
    """The whole part and the decimals. 1,234 and 1.234 could be either, and are read as in English."""
    marks = re.findall("[.,]", digits)
    groups = re.split("[.,]", digits)
    if not marks:
        return digits, ""
    if len(marks) == 1:
        thousands = not grouped and re.fullmatch(r"(?!0)\d{1,3},\d{3}", digits)
        return ("".join(groups), "") if thousands else (groups[0], groups[1])
    decimals = ""
    if marks[-1] != marks[0]:
        decimals = groups.pop()
        marks.pop()
    # Groups of two are India's: 12,34,567.
    sizes = "".join(str(min(len(group), 9)) for group in groups)
    if len(set(marks)) > 1 or not re.fullmatch("[123]3+|[12]2+3", sizes):
        return None
    return "".join(groups), decimals
