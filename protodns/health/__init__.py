"""Probes, what they have shown, and flap damping: for the API names and for shared names."""
