"""Fills the C templates."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from export.c.names import SourceNames
from export.c.network import FLOAT_BYTES, NetworkSource
from export.c.reference import Status
from export.c.spec import ControllerSpec
from export.c.vectors import Vector
from export.tolerance import ACTION_TOLERANCE, get_action_spans
from serving.control.observation_limits import MAX_MAGNITUDE

# Both the host and the board may be ACTION_TOLERANCE away from the exact result.
SELFTEST_TOLERANCE = 2 * ACTION_TOLERANCE
# Anything but printable ASCII, a backslash, and the second character of */, /* or a trigraph.
UNSAFE_COMMENT_CHARACTER = re.compile(r"[^ -~]|\\|(?<=\*)/|(?<=/)\*|(?<=\?)\?")


def escape_comment(text: object) -> str:
    """Returns `text` with each character that is unsafe in a C comment written as `<U+XXXX>`."""
    return UNSAFE_COMMENT_CHARACTER.sub(lambda match: f"<U+{ord(match[0]):04X}>", str(text))


def render_template(template_name: str, names: SourceNames, **variables: object) -> str:
    """Renders one file of the `templates` directory.

    Args:
        template_name: The file name, without `.j2`.
        names: Gives the variables `names`, `prefix` and `PREFIX`.
        **variables: The template's other variables.

    Returns:
        The C text.
    """
    import jinja2  # part of the `c` extra

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("export.c"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"comment": escape_comment, "floats": _format_floats}
    environment.filters |= {"bits": _format_bits, "number": "{:.7g}".format}
    return environment.get_template(f"{template_name}.j2").render(
        variables, names=names, prefix=names.prefix, PREFIX=names.prefix.upper()
    )


def render_sources(
    names: SourceNames, spec: ControllerSpec, network: NetworkSource, vectors: Sequence[Vector]
) -> dict[str, str]:
    """Renders the source, the header and the self-test.

    Args:
        names: The file names and the identifier prefix.
        spec: The interface and the limits.
        network: The generated network.
        vectors: The vectors of the self-test.

    Returns:
        The text of each file, by file name.
    """
    interface = spec.interface
    limits, drift_margins = spec.compute_float32_limits()
    period = interface.control_period
    state_size = interface.input_size + interface.observation_size + interface.action_size
    variables = {
        "spec": spec,
        "interface": interface,
        "network": network,
        "vectors": vectors,
        "statuses": list(Status),
        "limits": limits,
        "drift_margins": drift_margins,
        "has_drift": drift_margins.any(),
        "max_magnitude": MAX_MAGNITUDE,
        "period_microseconds": period and max(round(period * 1e6), 1),
        "state_bytes": FLOAT_BYTES * state_size,
        "tolerances": SELFTEST_TOLERANCE * get_action_spans(interface),
    }
    templates = ("policy.c", "policy.h", "selftest.c")
    return {
        filename: render_template(template, names, **variables)
        for filename, template in zip(names.filenames, templates, strict=True)
    }


def _format_floats(values: ArrayLike) -> str:
    """Returns the shortest literals that parse to the same float32 values."""
    return ", ".join(f"{value!s}f" for value in np.asarray(values, np.float32).ravel())


def _format_bits(values: ArrayLike) -> str:
    return ", ".join(f"0x{bits:08x}" for bits in np.array(values, np.float32).view(np.uint32))
