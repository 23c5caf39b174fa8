"""The base config, its groups and the experiment files."""
