"""What is asked of a `Calibration` and its users' answers."""
