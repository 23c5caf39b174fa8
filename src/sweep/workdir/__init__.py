"""Gives each trial its own copy of the launch folder, and keeps it from harming other files."""
