"""Questions about a model. The answers are cached, and the caches learn of edits from the model's journal."""
