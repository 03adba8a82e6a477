"""Following users through their answers, in order."""
