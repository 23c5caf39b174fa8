"""The search space language."""
