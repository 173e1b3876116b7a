"""JSON Schema (draft 2020-12) for a tool's arguments, with no keyword ignored and none fetched."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from circuits.monitors.conditions import exact
from circuits.monitors.names import alike
from circuits.monitors.patterns import matches
from circuits.monitors.rules import Undecided

_ONE = {
    *("items", "contains", "not", "if", "then", "else", "propertyNames"),
    *("additionalProperties", "unevaluatedItems", "unevaluatedProperties"),
}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_NOTES = {"title", "description", "default", "examples", "deprecated", "$comment"}
_KNOWN = {*Draft202012Validator.VALIDATORS, "minContains", "maxContains"} - {"$dynamicRef"}
_FORMATS = Draft202012Validator.FORMAT_CHECKER


def _multiple_of(validator: Any, unit: float, value: Any, _schema: object) -> Iterator[Any]:
    """In floating point, 19.99 is not a multiple of 0.01."""
    if validator.is_type(value, "number") and exact(value, "") % exact(unit, ""):
        yield ValidationError(f"{value!r} is not a multiple of {unit}")


def _pattern(validator: Any, pattern: str, value: Any, _schema: object) -> Iterator[Any]:
    if validator.is_type(value, "string") and not matches(pattern, value):
        yield ValidationError(f"{value!r:.80} does not match {pattern!r}")


def _pattern_properties(validator: Any, schemas: Any, value: Any, _schema: object) -> Iterator[Any]:
    for key in value if validator.is_type(value, "object") else ():
        for pattern, schema in schemas.items():
            if matches(pattern, key):
                yield from validator.descend(value[key], schema, path=key, schema_path=pattern)


def _additional_properties(validator: Any, rest: Any, value: Any, schema: Any) -> Iterator[Any]:
    if validator.is_type(value, "object"):
        patterns = schema.get("patternProperties", ())
        unmatched = {k: v for k, v in value.items() if not any(matches(p, k) for p in patterns)}
        plain = {"properties": schema.get("properties", {})}
        yield from _STANDARD["additionalProperties"](validator, rest, unmatched, plain)


_STANDARD = Draft202012Validator.VALIDATORS
_Validator = validators.extend(
    Draft202012Validator,
    {
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    },
)


class Schema:
    """Raises `ValueError`, naming the place, for a schema that would check less than it says."""

    def __init__(self, schema: dict[str, Any]) -> None:
        schema = {key: value for key, value in schema.items() if key != "$schema"}
        try:
            Draft202012Validator.check_schema(schema)
        except SchemaError as error:
            place = "".join(f"/{key}" for key in error.absolute_path)
            raise ValueError(f"at #{place}, {error.message[:200]}") from None
        parts = dict(_parts(schema, "#"))
        for place, part in parts.items():
            if isinstance(part, dict) and (fault := _fault(part, parts)):
                raise ValueError(f"at {place}, {fault}")
        objects = [part for part in parts.values() if isinstance(part, dict)]
        # The library would match those patterns itself, where no timeout can stop it.
        if {"patternProperties", "unevaluatedProperties"} <= {k for one in objects for k in one}:
            raise ValueError("with patternProperties, use additionalProperties, not unevaluated")
        keys = ("properties", "required")
        self._named = {name for part in objects for key in keys for name in part.get(key, ())}
        self._checked = set(schema.get("properties", ()))
        self._validator = _Validator(schema, registry=Registry(), format_checker=_FORMATS)

    def objection(self, arguments: dict[str, Any]) -> str:
        if (error := best_match(self._validator.iter_errors(arguments))) is None:
            self._doubt_spelling(arguments)
            return ""
        place = ".".join(map(str, error.absolute_path))
        return f"{place}{place and ': '}{error.message}"[:200]

    def _doubt_spelling(self, arguments: dict[str, Any]) -> None:
        """A misspelt property would leave the real one unchecked."""
        for name in sorted(self._checked - arguments.keys()):
            for given in arguments:
                if given not in self._named and alike(name, given):
                    raise Undecided(
                        f"the schema has the property {name!r}, and the call has {given!r}: "
                        "correct the name, or list both"
                    )


def _parts(schema: Any, place: str) -> Iterator[tuple[str, Any]]:
    """Each schema inside, by its JSON pointer."""
    yield place, schema
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _ONE:
            yield from _parts(value, f"{place}/{key}")
        elif key in _LISTS | _MAPS:
            for name, inner in enumerate(value) if key in _LISTS else value.items():
                step = str(name).replace("~", "~0").replace("/", "~1")
                yield from _parts(inner, f"{place}/{key}/{step}")


def _fault(part: dict[str, Any], places: dict[str, Any]) -> str:
    if unknown := sorted(part.keys() - _KNOWN - _ONE - _MAPS - _NOTES):
        return f"the key {unknown[0]!r} is unknown"
    if unquote(part.get("$ref", "#")) not in places:
        return f"$ref must point into this schema, as #/$defs/name does, not to {part['$ref']!r}"
    if "format" in part and part["format"] not in _FORMATS.checkers:
        return f"the format {part['format']!r} cannot be checked here: use a pattern"
    return ""
