"""Scoring a model on labelled images, and saying how far the score can be trusted."""
