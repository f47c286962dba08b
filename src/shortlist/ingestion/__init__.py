"""Converts raw tables to a validated `Log`: column mapping, cleaning, joins, leakage detection."""
