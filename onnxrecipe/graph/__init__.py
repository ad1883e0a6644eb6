"""The model, and the one editor that changes it."""
