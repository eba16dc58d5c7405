"""Heads: the classifiers that go on top of features."""
