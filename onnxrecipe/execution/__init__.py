"""Runs a model, or a part of one, on arrays. It knows nothing of what to feed, or of what has to come out."""
