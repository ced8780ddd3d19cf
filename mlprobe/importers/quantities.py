"""Numbers and units as people type them: `1.234,5`, `12 %`, `$0.38/h`, `10 Gbps`, `1:02:03`."""

import re
from collections.abc import Callable
from typing import NamedTuple

_SECONDS_IN = {
    r"ms|millisec(ond)?s?": 1e-3,
    r"s|sec(ond)?s?": 1.0,
    r"m|min(ute)?s?": 60.0,
    r"h|hrs?|hours?|hourly": 3600.0,
    r"d|days?|daily": 86400.0,
    r"months?|mo|monthly": 730 * 3600.0,  # as cloud providers bill it
}
_CURRENCY = re.compile(
    r"(?:us|[acr])?\$|[€£¥₹₩]|\b(?:usd|eur|gbp|jpy|cny|inr|krw|chf|cad|aud|brl|sek|nok|dkk|pln)\b",
    re.IGNORECASE,
)
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "INR": "₹", "KRW": "₩"}
_FIGURE = re.compile(r"([^\d.,+-]*)([+-]?[.,]?\d(?:[\d.,:'’ ]*\d)?(?:[eE][+-]?\d+)?)(\D*)")


class Unit(NamedTuple):
    scale: float
    currency: str = ""


# Takes what was written around a number, or after a column's name. `None` if it is no such unit.
UnitReader = Callable[[str], Unit | None]


class Figure(NamedTuple):
    readings: dict[str, float]  # its value under each decimal mark that it may be written with
    unit: str


def figure_in(text: str) -> Figure | None:
    if ratio := re.fullmatch(r"(\d{1,9}) ?[/⁄] ?([1-9]\d{0,8})", text):
        return Figure(dict.fromkeys(".,", int(ratio[1]) / int(ratio[2])), "")
    if not (match := _FIGURE.fullmatch(text)):
        return None
    before, number, after = match.groups()
    unit = f"{before} {after}".strip()
    # With only one colon it could be hours and minutes, or minutes and seconds.
    if (clock := re.fullmatch(r"(\d{1,6}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)", number)) and not unit:
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups())
        return Figure(dict.fromkeys(".,", 3600 * hours + 60 * minutes + seconds), "s")
    readings = {mark: value for mark in ".," if (value := _read(number, mark)) is not None}
    return Figure(readings, unit) if readings else None


def typed(text: str, read: UnitReader) -> Unit | None:
    """A lone quantity, such as an option's, in `scale`. `1,500` is too ambiguous to be one."""
    figure = figure_in(text.strip())
    if not figure or not (unit := read(figure.unit)):
        return None
    if "," in text and len(set(figure.readings.values())) > 1:
        return None
    value = figure.readings.get(".", figure.readings.get(",", 0))
    return Unit(value * unit.scale, unit.currency)


def _read(number: str, mark: str) -> float | None:
    between = f"[{',' if mark == '.' else '.'}'’ ]"
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{between}\d{{3}})+"
    if not re.fullmatch(rf"[+-]?(?:{whole})(?:[{mark}]\d+)?(?:[eE][+-]?\d+)?", number):
        return None
    return float(re.sub(between, "", number).replace(mark, "."))


def count_unit(text: str) -> Unit | None:
    nouns = r"(workers?|machines?|nodes?|instances?|cores?|v?cpus?|count|#)?"
    return Unit(1) if re.fullmatch(nouns, text.lower()) else None


def fraction_unit(text: str) -> Unit | None:
    if re.fullmatch(r"%|pct|percent(age)?", text.lower()):
        return Unit(0.01)
    return Unit(1) if text.lower() in ("", "fraction") else None


def time_unit(text: str) -> Unit | None:
    """In seconds."""
    scales = (s for names, s in _SECONDS_IN.items() if re.fullmatch(names, text.lower() or "s"))
    return next(map(Unit, scales), None)


def rate_unit(text: str) -> Unit | None:
    """In bits a second."""
    rate = r"([kmgt]?)(?:ilo|ega|iga|era)?(bit|byte|b|)(s|e|ps|[/ ]s(?:ec)?|s/s)?"
    if not (match := re.fullmatch(rate, text, re.IGNORECASE)):
        return None
    # A capital B is bytes, unless everything is in capitals or it stands for Ethernet.
    in_bytes = match[2].lower() == "byte" or (match[2] == "B" and match[3] in ("ps", "/s"))
    return Unit(1000 ** " kmgt".index(match[1].lower() or " ") * (8 if in_bytes else 1))


def price_unit(text: str) -> Unit | None:
    """For an hour."""
    currency = match[0].upper() if (match := _CURRENCY.search(text)) else ""
    period = re.sub(r"\bper\b|[/,]", "", _CURRENCY.sub("", text.lower())).strip()
    if not (seconds := time_unit(period or "hour")) or period == "m":  # minute, or month?
        return None
    return Unit(3600 / seconds.scale, _SIGNS.get(currency, currency))


def money_unit(text: str) -> Unit | None:
    return None if _CURRENCY.sub("", text).strip() else price_unit(text)
