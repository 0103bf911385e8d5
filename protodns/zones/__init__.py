"""The zones that providers offer, and which of them a name belongs in."""
