"""Errors, files, array types and progress bars: what every layer shares."""
