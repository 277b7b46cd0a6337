"""Template files: sentences with slots, filled and posed as audited prompt pairs."""
