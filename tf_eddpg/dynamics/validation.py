"""Measures a model on the data that each member has not trained on."""

from typing import NamedTuple

import numpy as np

from serving.contract.spaces import Array
from tf_eddpg.dynamics.data import SEGMENT_LENGTH, PlantData
from tf_eddpg.dynamics.model import MEMBER_COUNT, PlantModel, Standardizer, get_changes

MAX_TRUSTED_ERROR = 0.3
MAX_PLOTTED_SEGMENTS = 4


class PredictedSegment(NamedTuple):
    """Observations and their open-loop prediction, both `[time, observation_size]`."""

    measured: Array
    predicted: Array


def compute_held_out_error(model: PlantModel, data: PlantData) -> float:
    """Returns the RMS one-step error, as a share of the standard deviation of a step's change.

    0 is exact, and 1 is no better than predicting the mean change. NaN means too little data.
    """
    size, folds, errors = len(model.scales.changes.mean), data.get_folds(), []
    # The model's own scales include its prior data, which may vary more than this plant does.
    scale = Standardizer.fit(get_changes(data.transitions, size))
    for member in range(MEMBER_COUNT):
        held_out = data.transitions.select(folds == member)
        predicted = model.predict_standardized_changes(held_out.observations, held_out.actions)
        error = model.scales.changes.restore(predicted[member]) - get_changes(held_out, size)
        errors.append((error * scale.inverse_std)[:, scale.std > 0].ravel())
    all_errors = np.concatenate(errors)
    return float(np.sqrt(np.mean(all_errors**2))) if all_errors.size else np.nan


def predict_held_out_segments(model: PlantModel, data: PlantData) -> list[PredictedSegment]:
    """Replays the actions of the newest held-out segments through the model."""
    size, folds, segments = len(model.scales.changes.mean), data.get_folds(), []
    starts = [i for i in range(0, data.step_count, SEGMENT_LENGTH) if folds[i] < MEMBER_COUNT]
    for start in starts[-MAX_PLOTTED_SEGMENTS:]:
        steps = data.transitions.select(np.s_[start : start + SEGMENT_LENGTH])
        predicted, measured = [steps.observations[0, :size]], [steps.observations[0, :size]]
        for index, action in enumerate(steps.actions):
            inputs = np.concatenate([predicted[-1], steps.observations[index, size:]])
            change = model.predict_standardized_changes(inputs[None], action[None])[folds[start], 0]
            predicted.append(predicted[-1] + model.scales.changes.restore(change))
            measured.append(steps.next_observations[index, :size])
            if data.episode_ends[start + index]:
                break
        segments.append(PredictedSegment(np.array(measured), np.array(predicted)))
    return segments


def describe_model_error(error: float | None) -> str:
    description = "There is too little data to measure the model's error."
    if error is not None:
        description = f"The model's held-out error is {error:.0%} of the typical change per step."
        if error <= MAX_TRUSTED_ERROR:
            return description
    return (
        f"{description} The model is too poor to trust. Collect more steps, add --action_history "
        "if actions arrive late, and check for noisy or missing sensors."
    )
