"""Runs a command as a trial, in the place of a task."""
