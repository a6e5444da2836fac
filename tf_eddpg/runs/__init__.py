"""The run directory: its files, atomic writes, migrations, and resuming."""
