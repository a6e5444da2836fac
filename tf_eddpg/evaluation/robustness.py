"""Reads the table of perturbed plants on which a policy is scored."""

from collections.abc import Iterable
from dataclasses import asdict

from serving.common.errors import UserError
from tf_eddpg.config import Config
from tf_eddpg.config.views import PlantConfig


def parse_plants(base: Config, descriptions: Iterable[str]) -> dict[str, PlantConfig]:
    """Reads descriptions of the form 'name: --flag=value ...' as changes to `base`."""
    plants = {}
    for name, variant in base.parse_variants(descriptions).items():
        variant = variant.replace(env_kwargs=base.env_kwargs | variant.env_kwargs)
        plants[name] = variant.select(PlantConfig)
        settings = asdict(plants[name])
        if base.replace(**settings) != variant:
            raise UserError(f"the plant {name!r} may set only --{', --'.join(settings)}")
    return plants
