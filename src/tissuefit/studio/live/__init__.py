"""The live model: reading slides in the background, and learning from each stroke."""
