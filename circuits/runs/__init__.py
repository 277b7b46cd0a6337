"""Run folders: what a trainer writes, and how it is read again."""
