"""The code blocks of a recipe: expressions, patterns and node builders."""
