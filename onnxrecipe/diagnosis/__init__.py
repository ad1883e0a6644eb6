"""What a user's runtime gets wrong in a model, down to the fewest nodes."""
