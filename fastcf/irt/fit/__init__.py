"""One EM loop, its E-steps, and a file for each allowance that a log may call for."""
