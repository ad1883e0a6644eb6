"""The algorithms that change a model. They know no YAML, and each returns its effect."""
