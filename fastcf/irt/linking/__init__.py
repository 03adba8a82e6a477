"""Two forms of a test, calibrated apart, put on one scale through the items that they share."""
