"""Finds secrets, and keeps them out of what is stored, shown or sent."""
