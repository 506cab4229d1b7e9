"""A package, so that its conftest can use that of tests/e2e."""
