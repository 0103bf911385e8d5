"""Checks that a config can work from here. Nothing is changed."""
