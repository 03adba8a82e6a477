"""Item response theory. It knows no estimator, file or cluster."""
