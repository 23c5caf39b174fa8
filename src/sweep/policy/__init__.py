"""Decides what runs next, which trials go on, and which checkpoints are kept."""
