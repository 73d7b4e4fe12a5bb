"""Many runs from one file: the file, its jobs, and carrying them out or printing them."""
