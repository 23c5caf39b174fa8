"""Makes `hydra/sweeper=sweep` known to Hydra."""
