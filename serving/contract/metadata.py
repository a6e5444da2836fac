"""The ONNX contract: tensor names, versioned metadata, and the checksum that detects corruption."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from serving.common.errors import UserError, wrap_errors
from serving.contract.interface import PolicyInterface, decode_bounds, encode_bounds
from serving.contract.spaces import Array, Json

FORMAT_VERSION = 2
OPSET = 15
IR_VERSION = 8
OBSERVATION_INPUT = "observation"
PAST_ACTIONS_INPUT = "past_actions"
ACTION_OUTPUT = "action"

VERSION_KEY = "tf_eddpg.format_version"
INTERFACE_KEY = "tf_eddpg.interface"
OBSERVED_RANGE_KEY = "tf_eddpg.observed_range"
PROVENANCE_KEY = "tf_eddpg.provenance"
CHECKSUM_KEY = "tf_eddpg.sha256"
BLANK_CHECKSUM = "-" * 64
LOCAL_PATH = re.compile(r"[/\\~].*[/\\]|[A-Za-z]:[/\\]")
OMITTED_PATH = "<a local path>"


class ModelMetadata(NamedTuple):
    """`observed_range` is `[2, observation_size]`: the minimum and maximum seen in training.

    It is infinite in a format 1 model, which does not record it.
    """

    interface: PolicyInterface
    observed_range: Array


def encode_metadata(metadata: ModelMetadata, provenance: Json) -> dict[str, str]:
    """Returns the ONNX metadata properties, without local paths and with a blank checksum."""
    interface = metadata.interface
    interface = replace(
        interface,
        env=re.sub(r".*[/\\](?=[^/\\]*\.py:)", "", interface.env),
        env_kwargs=_remove_local_paths(interface.env_kwargs),
    )
    return {
        VERSION_KEY: str(FORMAT_VERSION),
        INTERFACE_KEY: json.dumps(asdict(interface)),
        OBSERVED_RANGE_KEY: json.dumps(encode_bounds(metadata.observed_range)),
        PROVENANCE_KEY: json.dumps(provenance),
        CHECKSUM_KEY: BLANK_CHECKSUM,
    }


def _remove_local_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _remove_local_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_remove_local_paths(item) for item in value]
    return OMITTED_PATH if isinstance(value, str) and LOCAL_PATH.match(value) else value


def decode_metadata(properties: Mapping[str, str], model_name: str) -> ModelMetadata:
    if VERSION_KEY not in properties:
        raise UserError(f"{model_name} has no tf-eddpg metadata; create it with python -m export")
    with wrap_errors(f"{model_name} has damaged metadata"):
        check_format_version(int(properties[VERSION_KEY]), FORMAT_VERSION, model_name)
        interface = PolicyInterface.from_json(json.loads(properties[INTERFACE_KEY]))
        observed_range = json.loads(properties.get(OBSERVED_RANGE_KEY, "null"))
        return ModelMetadata(interface, decode_bounds(observed_range, interface.observation_size))


def check_format_version(version: int, newest_version: int, subject: object) -> None:
    if version > newest_version:
        raise UserError(
            f"{subject} has format version {version!s:.20}, and this release reads up to "
            f"{newest_version}; upgrade tf-eddpg"
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")


def embed_checksum(model: bytes) -> bytes:
    """Replaces the blank checksum by the SHA-256 of `model`."""
    return model.replace(BLANK_CHECKSUM.encode(), hashlib.sha256(model).hexdigest().encode())


def has_valid_checksum(model: bytes, properties: Mapping[str, str]) -> bool:
    checksum = properties.get(CHECKSUM_KEY, BLANK_CHECKSUM)
    model_without_checksum = model.replace(checksum.encode(), BLANK_CHECKSUM.encode(), 1)
    return hashlib.sha256(model_without_checksum).hexdigest() == checksum
