"""What is known of users and items apart from their answers, and the priors that follow from it."""
