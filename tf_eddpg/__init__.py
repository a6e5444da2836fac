"""Trains continuous controllers with E-DDPG. TensorFlow is imported when training starts."""

from typing import TYPE_CHECKING

from serving.common.errors import UserError
from serving.common.lazy_imports import create_lazy_getattr
from tf_eddpg.config import Config

if TYPE_CHECKING:
    from tf_eddpg.api import Run, evaluate_policy, load_actor, load_critic, train_policy
    from tf_eddpg.envs.real_plant.env import RealPlantEnv
    from tf_eddpg.envs.real_plant.handle import PlantHandle

__all__ = [
    "Config",
    "PlantHandle",
    "RealPlantEnv",
    "Run",
    "UserError",
    "evaluate_policy",
    "load_actor",
    "load_critic",
    "train_policy",
]
__getattr__ = create_lazy_getattr(
    __name__,
    dict.fromkeys(__all__, "api")
    | {"PlantHandle": "envs.real_plant.handle", "RealPlantEnv": "envs.real_plant.env"},
)
