"""Starts, joins and checks a Ray cluster."""
