"""Figures as people read them."""

from itertools import groupby


def percent(share: float) -> str:
    return f"{share:.0%}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def brief(seconds: float) -> str:
    """For times as short as a step's, to two or three figures."""
    if seconds >= 9.995:
        return duration(seconds)
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    value, unit = (seconds * 1e3, "ms") if not 0 < seconds < 1e-4 else (seconds * 1e6, "µs")
    return f"{value:.{0 if value >= 99.95 or not value else 1 if value >= 0.995 else 2}f} {unit}"


def rate(per_s: float) -> str:
    return f"{per_s:,.0f}" if per_s >= 100 else f"{per_s:.3g}"


def size(count: float) -> str:
    return _scaled(count, "B")


def bit_rate(bytes_per_s: float) -> str:
    return _scaled(bytes_per_s * 8, "bit/s")


def money(amount: float, currency: str = "") -> str:
    figure = f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"
    return f"{figure} {currency}" if currency.isalpha() else currency + figure


def plural(count: int, noun: str) -> str:
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def named_ranks(ranks: list[int]) -> str:
    """As in "rank 3", or "ranks 0-7, 9 and 14"."""
    ordered, parts = sorted(set(ranks)), []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        stretch = [str(rank) for _, rank in pairs]
        parts += [f"{stretch[0]}-{stretch[-1]}"] if len(stretch) > 2 else stretch
    if len(parts) < 2:
        return f"{'rank' if len(ordered) == 1 else 'ranks'} {''.join(parts)}"
    return f"ranks {', '.join(parts[:-1])} and {parts[-1]}"


def _scaled(value: float, unit: str) -> str:
    prefixes = ["", "k", "M", "G", "T"]
    while value >= 999.5 and len(prefixes) > 1:
        value /= 1000
        prefixes.pop(0)
    digits = 1 if value < 9.95 and prefixes[0] else 0
    return f"{value:.{digits}f} {prefixes[0]}{unit}"
