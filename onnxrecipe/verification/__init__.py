"""Checks a model by running it. `verifier` chooses the checks; docs/verification.md explains them."""
