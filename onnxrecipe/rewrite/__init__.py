"""Matching and splicing."""
