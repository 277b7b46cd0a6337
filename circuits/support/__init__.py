"""Plumbing that every command shares: errors, files, the terminal, progress and memory."""
