"""Decides what runs next, and which trials go on."""
