"""Tests of deploy/, the image's settings, the metrics and the logs. scripts/test-deploy runs them."""
