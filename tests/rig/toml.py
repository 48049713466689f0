"""Writes TOML, which the standard library only reads."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


def dumps(document: Mapping[str, object]) -> str:
    return "".join(f"{line}\n" for line in _lines(document, ""))


def _lines(table: Mapping[str, Any], prefix: str) -> Iterator[str]:
    # A table's own values must come before the header of any table within it.
    subtables: list[str] = []
    for key, value in table.items():
        name = prefix + _value(key)
        match value:
            case Mapping():
                subtables += [f"[{name}]", *_lines(value, f"{name}.")]
            case list() if value and isinstance(value[0], Mapping):
                for item in value:
                    subtables += [f"[[{name}]]", *_lines(item, f"{name}.")]
            case _:
                yield f"{_value(key)} = {_value(value)}"
    yield from subtables


def _value(value: object) -> str:
    """Strings, numbers, booleans and lists of them are spelt as in JSON."""
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)
