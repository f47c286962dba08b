"""Terminal tables, and self-contained HTML reports that use no network and no scripts."""
