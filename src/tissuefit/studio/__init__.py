"""The studio: a local web page for labelling slides, and the model that learns as you draw."""
