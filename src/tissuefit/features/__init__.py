"""From pixels to features: encoders, their weights, the pyramid graph and its int8 form."""
