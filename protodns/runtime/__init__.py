"""Workers, and the one loop that reads, plans and writes a zone."""
