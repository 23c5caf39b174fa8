"""Views of a record: terminal, HTML, tables and trackers."""
