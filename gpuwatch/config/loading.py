"""Layers the config file, `GPUWATCH_*` variables and flags, and says where a wrong key or value came from."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from gpuwatch import toml
from gpuwatch.config.settings import Settings
from gpuwatch.config.values import nearest
from gpuwatch.errors import UserError
from gpuwatch.text import printable, shorten

DEFAULT_FILE = Path("/etc/gpuwatch/config.toml")
MAX_FILE_BYTES = 2**20

# Not settings: a job's opt-out, the file's own path, and what Kubernetes sets for a service named gpuwatch.
_RESERVED = re.compile(r"GPUWATCH_(?:IGNORE|CONFIG|(?:\w+_)?PORT(?:_\w+)?|(?:\w+_)?SERVICE_HOST)")
_EXPECTED = {
    "bool": "must be true or false",
    "float": "must be a number",
    "string": "must be text in quotes",
    "tuple": "must be a list",
    "dict": "must be a table",
    "model": "must be a table",
}

Key = tuple[str, ...]


def load_settings(
    file: Path | None = None,
    flags: Mapping[str, object] | None = None,
    environment: Mapping[str, str] = os.environ,
    *,
    defaults: Mapping[str, Any] | None = None,
) -> Settings:
    """Flags win over variables, and variables over the file. `defaults` stand in for the system's own file."""
    if file is None and environment.get("GPUWATCH_CONFIG"):
        file = Path(environment["GPUWATCH_CONFIG"])
    if file is None and defaults is None and os.access(DEFAULT_FILE, os.R_OK, effective_ids=True):
        file = DEFAULT_FILE
    tree = _merged(defaults or {}, _read(file) if file else {})
    overrides = [*_variables(environment)]
    overrides += [((key,), f"--{key.replace('_', '-')}", value) for key, value in (flags or {}).items() if value]
    sources: dict[Key, str] = {}
    for key, source, value in overrides:
        sources[key] = source
        if len(key) == 2 and isinstance(table := tree.get(key[0]), dict):
            # A secret and its _file are one setting, so either replaces both from the file.
            twin = key[1].removesuffix("_file") if key[1].endswith("_file") else f"{key[1]}_file"
            tree[key[0]] = {name: kept for name, kept in table.items() if name != twin or (key[0], twin) in sources}
        for name in reversed(key):
            value = {name: value}
        tree = _merged(tree, value)
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        problems = (_explain(problem, sources, str(file or "settings")) for problem in error.errors()[:10])
        raise UserError("\n".join(problems)) from None


def keys(model: type[BaseModel] = Settings, prefix: Key = ()) -> Iterator[tuple[Key, FieldInfo]]:
    """Every key that takes a value, as it is written in the file."""
    for name, field in _fields(model).items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys(field.annotation, (*prefix, name))
        else:
            yield (*prefix, name), field


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise UserError(f"{file}: is over 1 MiB, too large for a config file")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return toml.loads(re.sub(r"\r\n?", "\n", text))
    except OSError as error:
        raise UserError(f"{file}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{file}: line {line} is not UTF-8; save the file as UTF-8") from None
    except (toml.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{file}: is not valid TOML: {error}{_toml_hint(text, str(error))}") from None


def _toml_hint(text: str, complaint: str) -> str:
    """Names the usual slips without quoting the line, which may hold a secret."""
    place = re.search(r"at line ([0-9]+)", complaint)
    line = text.rstrip().split("\n")[-1] if not place else text.split("\n")[int(place[1]) - 1]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "; it has curly quotes, where TOML needs straight ones"
    if re.search("[\u00a0\u200b\ufeff]", line):
        return "; it has a non-breaking or invisible space"
    if re.search(r"=\s*(?:True|False|TRUE|FALSE)\b", line):
        return "; write true and false in lower case"
    if re.search(r"""=\s*[^\s"'\[{]""", line):
        return '; text and durations need quotes, as in for = "2m"'
    return ""


def _variables(environment: Mapping[str, str]) -> Iterator[tuple[Key, str, Any]]:
    known = {"_".join(("gpuwatch", *key)): (key, field) for key, field in keys() if key != ("ignore",)}
    for name, text in sorted(environment.items()):
        if not name.startswith("GPUWATCH_") or _RESERVED.fullmatch(name) or not text.strip():
            continue
        plain = name.lower().replace("__", "_")
        if plain not in known:
            hint = nearest(plain.removeprefix("gpuwatch_"), [other.removeprefix("gpuwatch_") for other in known])
            close = re.fullmatch(r"did you mean (\w+)\?", hint)
            hint = f"did you mean GPUWATCH_{close[1].upper()}?" if close else "docs/config.md lists them"
            raise UserError(f"{printable(name)}: is not a setting; {hint}")
        key, field = known[plain]
        yield key, name, _structured(name, text.strip(), get_origin(field.annotation))


def _structured(name: str, text: str, container: object) -> object:
    if container not in (tuple, dict):
        return text
    if container is tuple and not text.startswith("["):
        return text.split(",")
    try:
        return toml.loads(f"value = {text}")["value"]
    except toml.TOMLDecodeError:
        raise UserError(f"""{name}: must be written as in TOML: ["a", "b"] or {{name = "value"}}""") from None


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if both_tables else value
    return merged


def _explain(problem: Mapping[str, Any], sources: Mapping[Key, str], file: str) -> str:
    place = problem["loc"]
    source = next((source for key, source in sources.items() if place[: len(key)] == key), file)
    path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    family, _, detail = problem["type"].partition("_")
    if problem["type"] == "extra_forbidden":
        reason = f"is not a setting; {_suggest(place)}"
    elif place == ("ignore",) and family == "tuple":
        reason = "must be a list of tables: write [[ignore]], with double brackets"
    elif detail in ("type", "parsing") and family in _EXPECTED:
        reason = _EXPECTED[family]
    else:
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return printable(f"{source}: {shorten(path, 100)}: {shorten(reason, 300)}")


def _suggest(place: tuple[str | int, ...]) -> str:
    model: Any = Settings
    for part in place[:-1]:
        model = get_args(model)[0] if isinstance(part, int) else _fields(model)[part].annotation
    word = str(place[-1])
    homes = [key[: key.index(word) + 1] for key, _ in keys() if word in key]
    if len(set(homes)) == 1:
        return f"it belongs in [{'.'.join(homes[0][:-1])}]" if homes[0][:-1] else "it belongs above the first [table]"
    return nearest(word, _fields(model))


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}
