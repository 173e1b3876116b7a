"""YAML or JSON to plain data and back. YAML is only parsed: no tag ever builds an object."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any

import yaml

from circuits.monitors.calls import strict_json, unique_keys

LONGEST = 100_000
_MOST_VALUES, _DEEPEST = 20_000, 32
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?$", re.ASCII)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


def load_document(text: str) -> Any:
    """Raises `ValueError`. Bare words mean what they do in JSON, so `no` and dates are text."""
    if len(text) > LONGEST:
        raise ValueError(f"a policy has at most {LONGEST:,} characters")
    try:
        return strict_json(text)
    except json.JSONDecodeError:
        pass
    try:
        for token in yaml.scan(text, yaml.BaseLoader):
            if isinstance(token, yaml.TagToken):
                raise ValueError(f"line {token.start_mark.line + 1}: a policy takes no YAML tags")
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise ValueError(f"line {line}: broken YAML or JSON: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ValueError(f"broken YAML or JSON: {cause}") from None
    return root and _plain(root, count(), 0)


def _plain(node: Any, values: Iterator[int], depth: int) -> Any:
    line = node.start_mark.line + 1
    if next(values) > _MOST_VALUES or depth > _DEEPEST:
        raise ValueError(f"line {line}: too many values or levels, with the aliases written out")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, values, depth + 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError(f"line {line}: a key must be text")
        pairs = [(key.value, _plain(value, values, depth + 1)) for key, value in node.value]
    try:
        return unique_keys(pairs) if isinstance(node, yaml.MappingNode) else _scalar(node)
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None


def _scalar(node: Any) -> Any:
    if node.style:
        return node.value
    if _NUMBER.match(node.value):
        return strict_json(node.value)
    cased = node.value in (node.value.lower(), node.value.upper(), node.value.title())
    return _WORDS.get(node.value.lower(), node.value) if cased else node.value


def dump_yaml(document: dict[str, Any]) -> str:
    dumper: Any = type("Dumper", (yaml.SafeDumper,), {})
    # So that the text "1e3", which PyYAML does not take for a number, is quoted.
    dumper.add_implicit_resolver("tag:yaml.org,2002:float", _NUMBER, list("-0123456789"))
    return yaml.dump(document, Dumper=dumper, sort_keys=False, default_flow_style=None, width=100)
