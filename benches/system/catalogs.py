"""Real plugins' tools, from a folder of saved lists. Their text is their authors', so none is in this repository."""

import gzip
import json
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from rig.errors import RigError
from rig.mcp import Json
from servers import HERE


class Catalog(NamedTuple):
    name: str
    definitions: list[Json]
    preset: str | None
    prefix: str

    @property
    def has_abilities(self) -> bool:
        return "input_schema" in self.definitions[0]


def read_catalogs(folder: Path) -> list[Catalog]:
    """Each file is a result of `tools/list`, its `tools` alone, or WordPress's list of abilities."""
    files = sorted([*folder.glob("*.json"), *folder.glob("*.json.gz")])
    if not files:
        raise RigError(f"{folder} has no .json or .json.gz file")
    presets = {file.stem: tomllib.loads(file.read_text()) for file in sorted(HERE.parents[1].glob("policies/*.toml"))}
    plugins = {name: preset["plugin"] for name, preset in presets.items() if "plugin" in preset}
    return [recognized(file.name, definitions_in(file), plugins) for file in files]


def definitions_in(file: Path) -> list[Json]:
    try:
        saved = json.loads(gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes())
    except (OSError, EOFError, ValueError) as error:
        raise RigError(f"{file}: {error}") from error
    match saved:
        case {"tools": [{"name": str()}, *_] as definitions} | ([{"name": str()}, *_] as definitions):
            return list(definitions)
    raise RigError(f"{file} is no list of tools or abilities")


def recognized(name: str, definitions: list[Json], plugins: dict[str, Json]) -> Catalog:
    """Finds the preset by the tools' names, and takes its prefix, as `site add` does."""
    names = [definition["name"].replace("/", "-") for definition in definitions]
    for preset, plugin in plugins.items():
        if any(fnmatchcase(tool, pattern) for pattern in plugin["tools"] for tool in names):
            return Catalog(name, definitions, preset, plugin.get("servers", [{}])[0].get("prefix", ""))
    return Catalog(name, definitions, None, "")
