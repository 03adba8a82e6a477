"""What a sample of users says of its population."""
