"""The models that propose points. No I/O."""
