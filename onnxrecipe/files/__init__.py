"""Reading and writing model files, with the weights left on disk."""
