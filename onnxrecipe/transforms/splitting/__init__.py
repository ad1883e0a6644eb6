"""Cuts a model into parts that, run in order and joined by the names of tensors, equal the whole."""
