"""The live model as a dense head, which is the default."""
