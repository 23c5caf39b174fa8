"""What to try next and whom to stop. No I/O."""
