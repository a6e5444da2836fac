"""Runs a section of the control suite.

Usage: python -m benchmarks.suite SECTION [flags]

  references  Recomputes the zero points and reference scores in references.json.
  scores      Trains with default settings, and scores the exported policies.
  compare     Compares the learning curves of arms, by default on the tuning tasks.
  peers       Shows the curves of compare, with the same flags, beside the peers' stored ones.

A score is the mean return on seeds 10000 to 10099, or on the first 20 for a third-party task.
Normalized, the constant mid-range action scores 0 and the task's reference scores 1.

Raw results are stored in studies/suite/ by task, resolved flags and seed, and a rerun trains only
the missing ones. Delete that directory after changing the learner.

Workers are persistent, so only a worker's first runs include imports and compilation in their
seconds. benchmarks/suite/third_party.py lists the commands that install the third-party tasks.
"""

import sys
from collections.abc import Callable

from benchmarks.suite.compare import run_compare
from benchmarks.suite.peers import run_peers
from benchmarks.suite.references import run_references
from benchmarks.suite.scores import run_scores
from benchmarks.suite.settings import (
    CompareSettings,
    ReferenceSettings,
    ScoreSettings,
    SuiteSettings,
)
from serving.common.command import HELP_ARGUMENT, run_command
from serving.common.settings import Settings
from tf_eddpg.config import FLAGFILES, Config

SECTIONS: dict[str, tuple[Callable[..., None], list[type[Settings]]]] = {
    "references": (run_references, [SuiteSettings, ReferenceSettings]),
    "scores": (run_scores, [SuiteSettings, ScoreSettings]),
    "compare": (run_compare, [SuiteSettings, CompareSettings, Config]),
    "peers": (run_peers, [SuiteSettings, CompareSettings, Config]),
}


def main() -> None:
    section_name = sys.argv.pop(1) if len(sys.argv) > 1 else ""
    if HELP_ARGUMENT.fullmatch(section_name):
        print(__doc__)
    elif section_name in SECTIONS:
        run_section, owners = SECTIONS[section_name]
        run_command(__doc__, owners, run_section, FLAGFILES)
    else:
        sys.exit(f"error: SECTION must be one of {', '.join(SECTIONS)}, not {section_name!r}")


if __name__ == "__main__":
    main()
