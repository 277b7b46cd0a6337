"""Sites, places, circuits and their files."""
