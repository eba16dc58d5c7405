"""The live model as a patch classifier, for encoders and models that have no dense head."""
