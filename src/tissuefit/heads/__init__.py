"""Closed-form classifiers on features."""
