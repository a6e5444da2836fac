"""Reads peers.toml. Both tf-eddpg's benchmarks and the peers' environment import this module."""

import tomllib
from functools import reduce
from pathlib import Path
from typing import Any

type Recipe = dict[str, Any]  # a TOML table, with any JSON overrides


def merge_recipes(base: Recipe, overrides: Recipe) -> Recipe:
    settings = base.get("settings", {}) | overrides.get("settings", {})
    return base | overrides | {"settings": settings}


def _resolve_recipe(name: str) -> Recipe:
    bases = map(_resolve_recipe, _TABLES[name].get("base", []))
    return reduce(merge_recipes, [*bases, _TABLES[name]], {})


_TABLES = tomllib.loads(Path(__file__).with_name("peers.toml").read_text(encoding="utf-8"))
RECIPES = {name: _resolve_recipe(name) for name in _TABLES}
