"""The rules for control-plane names, which agents and the controller share."""
