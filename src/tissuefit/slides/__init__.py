"""Reading slides and images, their scale, and where their tissue is."""
