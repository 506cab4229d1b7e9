"""The blocks that report.py writes into the pages."""
