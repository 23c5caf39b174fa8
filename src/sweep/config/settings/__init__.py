"""The sweep's own settings: their schema, and the reading of them."""

from sweep.config.settings.schema import (
    Auto,
    ClusterSettings,
    Direction,
    Isolation,
    LaunchSettings,
    Mode,
    PrunerSettings,
    Resources,
    SearcherSettings,
    Settings,
    SlurmSettings,
    SweepSettings,
)

__all__ = [
    "Auto",
    "ClusterSettings",
    "Direction",
    "Isolation",
    "LaunchSettings",
    "Mode",
    "PrunerSettings",
    "Resources",
    "SearcherSettings",
    "Settings",
    "SlurmSettings",
    "SweepSettings",
]
