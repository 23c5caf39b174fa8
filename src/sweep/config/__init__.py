"""From Hydra's files and arguments to a stored job, and from that to a trial's config."""
