"""Finds the launch folder on a node."""

import sys
from pathlib import Path


def code_dir(launch_dir: str) -> str:
    """Give its place in this Ray worker. That differs where `ray job submit` has sent it."""
    places = filter(is_ray_copy, sys.path if is_ray_copy(launch_dir) else ())
    name = Path(launch_dir).name
    return next((place for place in places if Path(place).name == name), launch_dir)


def is_ray_copy(path: str) -> bool:
    """Whether the path lies in a working folder that Ray unpacked, and will delete."""
    return "working_dir_files" in Path(path).parts
