"""Computes in another float type, with a Cast wherever two types meet.

`keeping` finds what needs float32, `plan` gives each tensor its type, and `conversion` edits the model.
"""
