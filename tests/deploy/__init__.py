"""scripts/test-deploy runs these."""
