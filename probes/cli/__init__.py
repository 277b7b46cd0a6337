"""Flags and launching. Nothing but the commands imports this."""
