"""File and database readers, format detection and atomic writers."""
