"""Parses the command line, and turns errors into exit statuses."""
