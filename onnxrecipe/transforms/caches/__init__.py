"""Gives a decoder's caches a fixed length, and the inputs that tell it which of their places are filled."""
