"""From the flags of other DNS controllers to a config file."""
