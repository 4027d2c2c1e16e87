"""Reports: pure functions of a saved profile."""
