"""Decides where trials may run. No I/O."""
