"""Code that the tests, examples and benchmarks share. Importing it needs `tests` on the path."""
