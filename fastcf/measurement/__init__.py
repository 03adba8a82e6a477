"""What is asked of a test once it has been sat."""
