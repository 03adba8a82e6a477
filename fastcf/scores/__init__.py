"""Jobs that need no estimator, or that fit their own."""
