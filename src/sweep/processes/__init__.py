"""Starts helper processes, and ends process trees."""
