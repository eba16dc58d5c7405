"""Measuring finished maps: margins, shapes, the cores of tissue microarrays, and points."""
