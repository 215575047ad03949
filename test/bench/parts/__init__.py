"""Each part is a function that adds tables and targets to its run."""
