"""Markdown and CSV tables, in which a user's names stay plain text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_eddpg.evaluation.rollout import Score


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Escapes the first column, which holds the names."""
    escaped_rows = ([_escape_markdown(name), *cells] for name, *cells in rows)
    lines = [header, ["---"] * len(header), *escaped_rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)


def format_csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    escaped_rows = (map(_escape_formula, row) for row in rows)
    csv.writer(text, lineterminator="\n").writerows([header, *escaped_rows])
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def format_score_table(scores: Mapping[str, Mapping[str, Score]]) -> str:
    """Formats scores as a Markdown table.

    Args:
        scores: The scores by plant name, then by controller name.

    Returns:
        The table. It has a Controller column only if a plant has several controllers.
    """
    has_baselines = any(len(plant_scores) > 1 for plant_scores in scores.values())
    header = ["Plant", *(["Controller"] if has_baselines else []), "Score", "Upright", "Chatter"]
    header += ["Length", "Terminated", "Saturation", "Success"]
    rows = [
        [plant, *([_escape_markdown(controller)] if has_baselines else []), *_format_cells(score)]
        for plant, plant_scores in scores.items()
        for controller, score in plant_scores.items()
    ]
    return format_markdown_table(header, rows)


def _format_cells(score: Score) -> list[str]:
    diagnostics = score.diagnostics
    return [
        f"{score.mean_return:.1f}",
        _format_share(score.upright),
        f"{score.chatter:.3f}",
        f"{diagnostics.episode_length:.0f}",
        _format_share(diagnostics.terminated_share),
        _format_share(diagnostics.saturation),
        _format_share(diagnostics.success_share),
    ]


def _format_share(share: float | None) -> str:
    return "n/a" if share is None or math.isnan(share) else f"{share:.0%}"


def format_diagnostics(diagnostics: Mapping[str, Any]) -> str:
    """Formats the fields of a `Diagnostics` as one line, omitting those that are None."""
    templates = {
        "episode_length": "episode length {:.0f}",
        "terminated_share": "terminated {:.0%}",
        "success_share": "success {:.0%}",
        "saturation": "saturation {:.0%}",
        "relative_chatter": "chatter {:.1%} of the action range",
    }
    return ", ".join(
        template.format(diagnostics[name])
        for name, template in templates.items()
        if diagnostics.get(name) is not None
    )
