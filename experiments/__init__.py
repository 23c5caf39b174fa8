"""The tasks behind the bundled experiments."""
