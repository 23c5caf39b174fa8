"""Turns Hydra's files and arguments into a stored job, and that into a trial's config."""
