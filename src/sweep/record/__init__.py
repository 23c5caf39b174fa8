"""The sweep's folder and its journal."""
