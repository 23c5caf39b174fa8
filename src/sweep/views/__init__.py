"""Views of a sweep's record: terminal, report, tables and trackers. None changes the journal."""
