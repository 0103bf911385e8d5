"""The policy for control-plane names, which the agents and the controller share."""
