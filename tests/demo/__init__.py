"""`make demo`: a control plane boots on this machine, and its DNS is shown at each step."""
