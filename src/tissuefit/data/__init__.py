"""Labelled images from folders and tables, and the patches that a model sees of them."""
