"""Bootstrap samples, and scores under them."""
