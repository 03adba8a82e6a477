"""What is asked of a fit of several abilities."""
