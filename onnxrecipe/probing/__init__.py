"""From the faults of a runtime to the limits of a target."""
