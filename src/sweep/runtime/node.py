"""The earlier name of `sweep.cluster.embedded.EmbeddedRay`."""

from sweep.cluster.embedded import EmbeddedRay as Guard

__all__ = ["Guard"]
