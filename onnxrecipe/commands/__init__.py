"""One module for each command: it loads, does the work, and returns a result object."""
