"""Studies: many runs from one file, on any number of cores, and their statistics."""
