"""Ownership: the TXT markers, a cache of each zone, and who owns each name in it."""
