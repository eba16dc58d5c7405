"""Labelling slides while a model learns: all that the studio does, with no web in it."""
