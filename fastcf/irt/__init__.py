"""The mathematics of item response theory. It knows no estimator, file or cluster."""
