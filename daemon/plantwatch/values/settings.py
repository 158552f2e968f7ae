"""Read TOML into typed settings, with errors that name the file, the key and the remedy."""

import os
import pkgutil
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Self, TypeVar, Union, get_args, get_origin
from zoneinfo import ZoneInfo

import msgspec

from plantwatch.values.errors import UserError, at, suggest
from plantwatch.values.times import Duration, find_zone, format_duration

T = TypeVar("T")
MAX_BYTES = 64 * 2**20

_NOT_TOML = (".onnx", ".csv", ".tsv", ".xlsx", ".parquet")
_PATH_HINT = "write Windows paths with / or in 'single quotes'"
_WORDS = {"object": "a table", "array": "a list", "str": "text in quotes", "int": "a whole number"}
_WORDS |= {"float": "a number", "bool": "true or false"}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A table of a config or recipe. `__post_init__` may raise UserError; the loader adds the place.

    Fields may be Duration, Path (relative to the file), ZoneInfo, other Settings, lists and dicts of them, or anything
    that msgspec converts. A subclass repeats `frozen=True, kw_only=True`.
    """

    @classmethod
    def variant(cls, table: Mapping[str, Any]) -> type[Self]:
        """The class that reads this table; overridden where a key such as `kind` chooses it."""
        return cls


def lookup(registry: Mapping[str, str], key: str, name: object) -> Any:
    """Import the `module:name` that a registry holds for the user's choice under `key`."""
    if name is None:
        raise UserError(f'"{key}" is missing; choose from {", ".join(registry)}')
    if not isinstance(name, str) or name not in registry:
        raise UserError(f'unknown {key} "{name}"; {suggest(str(name), registry)}')
    return pkgutil.resolve_name(registry[name])


def split_address(listen: str) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise UserError(f'listen: "{listen}" is not an address and port, like "127.0.0.1:9469"')
    return host.strip("[]"), int(port)


def read_toml(path: Path, wanted: Literal["config", "recipe"]) -> dict[str, Any]:
    with at(path):
        if path.suffix.lower() in _NOT_TOML:
            raise UserError(f"is not a {wanted}; a {wanted} is a TOML file, which `plantwatch inspect` can start")
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"is larger than the limit of {MAX_BYTES >> 20} MB")
        try:
            table = tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError:
            raise UserError("is not UTF-8 text, as TOML must be; save it as UTF-8") from None
        except ValueError as error:
            raise UserError(f"is not valid TOML: {error}{_toml_hint(str(error), text)}") from None
        except RecursionError:
            raise UserError("is nested too deeply") from None
        if (found := "recipe" if "task" in table else "config" if "assets" in table else wanted) != wanted:
            raise UserError(f"is a {found}, not a {wanted}; train takes a recipe, and the other commands a config")
    return table


def _toml_hint(error: str, text: str) -> str:
    """Text that was pasted from a web page or a document may hold marks that look like TOML's."""
    if re.search("scape|hex", error):
        return f"; {_PATH_HINT}"
    place = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if found := re.search("[\u00a0\u200b\u2018\u2019\u201c-\u201e\u3000\uff1d]", line):
        return f"; that line holds a {unicodedata.name(found[0]).lower()}; use plain spaces and quotes"
    return ""


def convert(value: Any, kind: type[T], *, folder: Path = Path(), key: str = "") -> T:
    """Check plain data against a type. `key` is where the data stands in its file."""

    def walk(value: Any, kind: Any, key: str) -> Any:
        origin = get_origin(kind)
        arguments = get_args(kind)
        if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
            return None if value is None else walk(value, arguments[0], key)
        if origin is dict and isinstance(value, dict):
            return {name: walk(each, arguments[1], _join(key, name)) for name, each in value.items()}
        if origin is list and isinstance(value, list):
            return [walk(each, arguments[0], f"{key}[{index}]") for index, each in enumerate(value)]
        if isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            chosen = _placed(key, kind.variant, value) if issubclass(kind, Settings) else kind
            fields = _fields(chosen)
            _placed(key, _check_keys, value, fields)
            given = {fields[name].name: walk(each, fields[name].type, _join(key, name)) for name, each in value.items()}
            return _placed(key, chosen, **given)
        if kind is float and value != value:  # no comparison with it holds, so a limit would never act
            raise UserError(f"{key}: nan is not a number")
        if type(value) is kind:
            return value
        return _placed(key, msgspec.convert, value, kind, dec_hook=custom)

    def custom(kind: type, value: Any) -> Any:
        if issubclass(kind, Duration):
            return kind.parse(value)
        if kind is ZoneInfo:
            return find_zone(value)
        if kind is Path:
            if min(text := msgspec.convert(value, str), default=" ") < " ":  # as "models\new.onnx" is read
                raise UserError(f"{text!r} is not a path; {_PATH_HINT}")
            return folder / os.path.expanduser(text)  # noqa: PTH111  Path's own raises for an unknown user
        raise NotImplementedError(kind)

    converted: T = walk(value, kind, key)
    return converted


def plain(settings: Any) -> Any:
    """The plain data that `convert` would read back as these settings."""
    if isinstance(settings, msgspec.Struct):
        given = ((field, getattr(settings, field.name)) for field in _fields(type(settings)).values())
        return {field.encode_name: plain(value) for field, value in given if value != field.default}
    if isinstance(settings, dict):
        return {name: plain(each) for name, each in settings.items()}
    if isinstance(settings, list | tuple):
        return [plain(each) for each in settings]
    if isinstance(settings, Duration):
        return format_duration(settings)
    return str(settings) if isinstance(settings, Path | ZoneInfo) else settings


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _check_keys(table: dict[str, Any], fields: dict[str, msgspec.structs.FieldInfo]) -> None:
    for name in table:
        if name not in fields:
            raise UserError(f'unknown key "{name}"; {suggest(name, fields)}')
    for name, field in fields.items():
        if field.required and name not in table:
            raise UserError(f'"{name}" is missing')


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _placed(key: str, function: Any, /, *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except UserError as error:
        message = str(error)
    except msgspec.ValidationError as error:
        message = re.sub(r"`([\w |]+)`", _in_words, str(error).replace(" - at `$", " at `"))
        message = message[0].lower() + message[1:]
        if get_args(arguments[1]) and "enum" in message:
            message = f'unknown value "{arguments[0]}"; {suggest(str(arguments[0]), map(str, get_args(arguments[1])))}'
    raise UserError(f"{key}: {message}" if key else message)


def _in_words(match: re.Match[str]) -> str:
    return " or ".join(_WORDS.get(name, name) for name in match[1].split(" | ") if name != "null")
