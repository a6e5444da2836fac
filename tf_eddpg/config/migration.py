"""Migrates the `config.flags` of a format 1 run, wherever it is read as a flagfile."""

import re

# Format 1 wrote every setting on a line of its own, in this order.
FORMAT_1_FLAGS = re.compile(r"--env=.*\n--precision=\w+\s.*\n--settling_weight=", re.DOTALL)
# Settings that format 1 lacked, each with the flag value that gives format 1's behaviour. Add a
# setting here before its default becomes anything else.
FORMAT_1_IMPLICIT_VALUES = {
    "critic_activation": "relu",
    "huber_delta": "none",
    "value_scale": "1",
    "clip_targets": "false",
    "lr_half_life": "none",
    "actor_averaging": "1",
    "wide_noise_share": "0",
    "diversity_window": "none",
    "actor_uses_high_error": "true",
}


def migrate_flagfile(text: str) -> str:
    """Returns flags with the same meaning. Any other flagfile is returned unchanged."""
    if not FORMAT_1_FLAGS.match(text):
        return text
    text = re.sub(r"--precision=\w+", "", text)
    if "PaperPendulum" not in text.partition("\n")[0]:
        # `kept` was the default, and had no effect unless a heuristic found the rewards noisy.
        text = text.replace("--expected_rewards=kept", "--expected_rewards=none")
    if re.search(r"(?m)^--init_from=\r?$", text):  # the automatic value was 1
        text = text.replace("--warmup_noise=none", "--warmup_noise=1.0")
    # On the first line, so that line numbers are unchanged and a user's own lines take precedence.
    implicit_flags = (f"--{name}='{value}' " for name, value in FORMAT_1_IMPLICIT_VALUES.items())
    return "".join(implicit_flags) + text
