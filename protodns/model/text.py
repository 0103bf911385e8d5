"""Users' text on its way to a message or a terminal."""

_QUOTE_LIMIT = 80


def printable(text: str) -> str:
    """Spell out control characters, so that text can neither add a line nor drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(text: str) -> str:
    """Quote a user's value for a message, cut to a readable length."""
    if len(text) > _QUOTE_LIMIT:
        text = text[:_QUOTE_LIMIT] + "..."
    return f"'{printable(text)}'"
