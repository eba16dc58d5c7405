"""Fitting, validating and updating a model, and the .tfit file that stores it."""
