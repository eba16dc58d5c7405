"""From a slide to a tissue map, its areas and its files."""
