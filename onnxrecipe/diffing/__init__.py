"""Compares two models by structure."""
