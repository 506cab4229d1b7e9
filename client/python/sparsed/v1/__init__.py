"""The messages of proto/sparsed/v1, written by scripts/generate-python."""
