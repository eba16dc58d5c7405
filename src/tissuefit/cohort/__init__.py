"""Many slides at once: mapping or embedding them, resuming, and their tables and report."""
