"""The studio: a local web page over ``labelling``. It holds no logic."""
