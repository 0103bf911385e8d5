"""The one pipeline: zone routing, ownership registry, planner and reconciler."""
