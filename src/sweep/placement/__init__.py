"""Where trials may run. No I/O."""
