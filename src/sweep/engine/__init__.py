"""Journals and applies decisions, and keeps track of slots and failures. Imports no Ray."""
