"""What has to hold after a change, and the evidence that it does."""
