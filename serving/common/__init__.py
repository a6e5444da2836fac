"""Flags, errors, atomic writes and signals. They are here because `serving` installs alone."""
