"""YAML settings files, and settings given as text."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from loopcast.base.errors import InputError, unknown_name
from loopcast.base.files import read_text

Settings = TypeVar("Settings")


def normal_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


class _Loader(yaml.BaseLoader):
    """Keeps every scalar as text, for `convert`: YAML's own guesses misread 1e-3, 010 and no."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            key = normal_key(key_node.value)
            if key in mapping:
                raise yaml.YAMLError(f"line {key_node.start_mark.line + 1} repeats '{key}'")
            mapping[key] = self.construct_object(value_node, deep=True)
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        # Pasted from a page, they look like spaces, also in the parser's message.
        hint = "\nIt has no-break spaces; type plain ones." * ("\N{NO-BREAK SPACE}" in text)
        raise InputError(f"{path} is not valid YAML: {error}{hint}") from error
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be settings.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, as 'name: value' lines.")
    return document


def convert(name: str, value: Any, kind: Any) -> Any:
    """`value` as a str, bool, number, list of one of them, or Any. One item stands for a list."""
    if typing.get_origin(kind) is list:
        items = value if isinstance(value, list) else [value]
        return [convert(name, item, typing.get_args(kind)[0]) for item in items]
    if kind is Any:
        return value
    if isinstance(value, list | dict):
        raise InputError(f"'{name}' takes one value, not {value}.")
    if kind is str:
        return str(value).strip()
    if kind is bool:
        if (word := str(value).strip().lower()) not in ("true", "yes", "false", "no"):
            raise InputError(f"'{name}' must be true or false, not '{value}'.")
        return word in ("true", "yes")
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise InputError(f"'{name}' must be a {'whole ' * (kind is int)}number, not '{value}'.")
    return kind(number)


def settings_from(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Fills in a dataclass, converting each value to its field's type."""
    types = typing.get_type_hints(kind)
    for name in values:
        if name not in types:
            raise unknown_name("setting", name, types)
    for field in dataclasses.fields(typing.cast(Any, kind)):
        if field.name not in values and field.default is field.default_factory:
            raise InputError(f"The setting '{field.name}' is missing.")
    return kind(**{name: convert(name, value, types[name]) for name, value in values.items()})


def require_at_least(minimum: float, **values: float) -> None:
    for name, value in values.items():
        if not value >= minimum:
            raise InputError(f"'{name}' must be at least {minimum}, not {value}.")
