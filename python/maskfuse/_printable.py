"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """The text with escape codes, line breaks and other unprintable characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
