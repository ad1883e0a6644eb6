"""Results as text, JSON and Markdown. Nothing here decides anything."""
