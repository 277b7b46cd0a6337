"""Keep text that came from a user or a model from acting on the terminal."""


def printable(text: str) -> str:
    """Show control characters, escape codes and newlines as Python would write them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
