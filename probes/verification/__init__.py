"""Check a small model's answers on every state, or on as many as can be afforded."""
