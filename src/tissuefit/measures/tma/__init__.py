"""Tissue microarrays: finding their cores, and giving each core its patient."""
