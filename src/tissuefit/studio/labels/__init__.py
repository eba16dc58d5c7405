"""The classes and the areas that are drawn, and the folder that keeps them."""
