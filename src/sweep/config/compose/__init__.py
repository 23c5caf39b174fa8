"""Builds a job from the shell's arguments, a Hydra project or a dict."""
