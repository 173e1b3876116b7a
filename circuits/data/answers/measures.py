"""Units of measure, and whether two amounts in them are the same."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

_KINDS = {
    "time": {
        "second sec": "1", "minute min": "60", "hour hr": "3600", "day": "86400", "week": "604800",
    },
    "calendar": {"month": "1", "year yr": "12", "decade": "120"},
    "length": {
        "millimeter millimetre mm": "0.001", "centimeter centimetre cm": "0.01",
        "meter metre m": "1", "kilometer kilometre km": "1000",
    },
    "imperial length": {"inch inches": "1", "foot feet ft": "12", "yard yd": "36", "mile": "63360"},
    "speed": {"mph": "63360/3600"},
    "mass": {"milligram mg": "0.001", "gram g": "1", "kilogram kilo kg": "1000"},
    "imperial mass": {"ounce oz": "1", "pound lb": "16", "ton": "32000"},
    "volume": {"milliliter millilitre ml": "0.001", "liter litre l": "1"},
    "imperial volume": {"cup": "8", "pint": "16", "quart": "32", "gallon": "128"},
    "money": {
        "cent penny pennies": "0.01", "nickel": "0.05", "dime": "0.1", "quarter": "0.25",
        "dollar": "1",
    },
    "count": {"dozen": "12", "thousand": "1e3", "million": "1e6", "billion": "1e9"},
}  # fmt: skip
# In a step's prose these would be taken for words and letters. After an answer they are units.
_KINDS_IN_ANSWERS = {
    "time": {"millisecond ms": "0.001", "s": "1", "h": "3600"},
    "calendar": {"century centuries": "1200"},
    "length": {"nanometer nanometre nm": "1e-9", "decimeter decimetre dm": "0.1"},
    "imperial length": {"in": "1", "mi": "63360"},
    "mass": {"tonne": "1e6"},
    "imperial volume": {"teaspoon tsp": "1/6", "tablespoon tbsp": "1/2", "qt": "32", "gal": "128"},
    "count": {"% percent": "0.01"},
    "money": {"$ usd": "1", "¢": "0.01"},
    "euros": {"€ euro eur": "1"}, "sterling": {"£ gbp": "1"}, "yen": {"¥ yen": "1"},
    "rupees": {"₹ rupee": "1"},
    "degrees": {"° degree deg": "1"}, "radians": {"radian rad": "1"},
    "celsius": {"°c celsius": "1"}, "fahrenheit": {"°f fahrenheit": "1"}, "kelvin": {"kelvin": "1"},
    "acres": {"acre": "1"}, "hectares": {"hectare ha": "1"},
    "force": {"newton N": "1", "kn": "1e3"}, "pressure": {"pascal pa": "1", "kpa": "1e3"},
    "energy": {"joule J": "1", "kilojoule kj": "1e3", "kwh": "3.6e6"},
    "power": {"watt W": "1", "kilowatt kw": "1e3"}, "voltage": {"volt V": "1", "kv": "1e3"},
    "current": {"ampere amp": "1"}, "resistance": {"ohm": "1"}, "substance": {"mole mol": "1"},
    "heat": {"calorie cal": "1", "kilocalorie kcal": "1e3"},
    "frequency": {"hertz hz": "1", "khz": "1e3", "mhz": "1e6", "ghz": "1e9"},
    "data": {
        "byte": "1", "kilobyte kb": "1e3", "megabyte mb": "1e6", "gigabyte gb": "1e9",
        "terabyte tb": "1e12",
    },
}  # fmt: skip


def _spellings(kinds: Mapping[str, Mapping[str, str]]) -> dict[str, tuple[str, Fraction]]:
    return {
        spelling: (kind, Fraction(size))
        for kind, units in kinds.items()
        for names, size in units.items()
        for name in names.split()
        for spelling in ((name, name + "s") if len(name) > 1 else (name,))
    }


UNITS = _spellings(_KINDS)
"""From a spelling in lower case to the unit's kind, and its size in that kind's base unit."""

_ALL = UNITS | _spellings(_KINDS_IN_ANSWERS)
_SPEEDS = {"mph": "miles/hour", "kph": "km/hour", "kmph": "km/hour", "kmh": "km/hour"}
_UNIT = (
    r"(?:(square|sq|cubic|cu)\.? )?(?:(?:degrees? |° ?)([CF])(?:elsius|ahrenheit)?\b"
    r"|(?!in \w)([a-z]+|[%°$€£¥₹¢]))(?: ?\^\{?([23])\}?|([²³])| (squared|cubed)\b)?"
)
_MEASURE = re.compile(
    rf" ?(?P<above>{_UNIT})(?:(?: ?/ ?| (?:per|an?|each|every) )(?P<below>{_UNIT}))?", re.I
)
_POWERS = {"": 1, "2": 2, "²": 2, "s": 2, "3": 3, "³": 3, "c": 3}


@dataclass(frozen=True)
class Measure:
    spelling: str
    kind: str
    size: Fraction
    """In the base unit of its kind."""
    per: "Measure | None" = None


def read_measure(text: str) -> Measure | None:
    """The unit that the text starts with, such as `square feet` or `km/h`. `apples` is none."""
    found = _MEASURE.match(text)
    if found is None:
        return None
    written = found["above"]
    if (speed := read_measure(_SPEEDS.get(written.lower(), ""))) is not None:
        return Measure(written, speed.kind, speed.size, speed.per)
    if (above := _simple(written)) is None:
        return None
    below = _simple(found["below"] or "")
    return Measure(found[0].strip(), above.kind, above.size, below) if below else above


def _simple(written: str) -> Measure | None:
    if (parts := re.fullmatch(_UNIT, written, re.IGNORECASE)) is None:
        return None
    before, scale, name, *after = parts.groups()
    name = f"°{scale}" if scale else name
    if (known := _ALL.get(name) or _ALL.get(name.lower())) is None:
        return None
    power = _POWERS[next(filter(None, (before, *after)), "")[:1].lower()]
    if known[0] == "length" and power == 3:
        return Measure(written, "volume", known[1] ** 3 * 1000)
    return Measure(written, known[0] + f"^{power}" * (power > 1), known[1] ** power)


def conversions(given: Measure | None, wanted: Measure | None) -> set[Fraction]:
    """What an amount may be multiplied by to be in the wanted unit. Empty if the kinds differ.

    An amount with no unit is in that of the other, and a percentage may also be a share.
    """
    if given is None or wanted is None:
        ours, theirs = (m.size if m and m.kind == "count" else Fraction(1) for m in (given, wanted))
        return {Fraction(1), ours / theirs}
    if (_is_speed(given) and not wanted.per) or (_is_speed(wanted) and not given.per):
        return set()
    kinds = {given.kind, wanted.kind}
    if "degrees" in kinds and kinds & {"celsius", "fahrenheit"}:
        return {Fraction(1)}
    rates = conversions(wanted.per, given.per)
    return {given.size / wanted.size * rate for rate in rates if len(kinds) == 1}


def _is_speed(measure: Measure) -> bool:
    """`3 km/h` is no distance, whereas `3 km a day` says how far someone goes each day."""
    per = measure.per
    return bool(per and measure.kind.endswith("length") and per.kind == "time" and per.size <= 3600)
