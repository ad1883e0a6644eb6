"""The code in a recipe: `syntax` parses it, `resolver` links its names into a `tree`, and `evaluation` runs that."""
