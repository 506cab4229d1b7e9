"""A package, so that its name cannot clash with a test of tests/e2e."""
