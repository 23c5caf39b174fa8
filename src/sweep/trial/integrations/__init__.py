"""Turns the training loops of other libraries into reports."""
