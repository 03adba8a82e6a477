"""What a model is: the items' families and categories, and the population of users."""
