"""A method's parts put together, and the .tfit file that stores them."""
