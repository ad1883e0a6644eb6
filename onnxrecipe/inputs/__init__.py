"""What to feed: values and sizes that are aimed at faults, within what the graph and the assumptions allow."""
