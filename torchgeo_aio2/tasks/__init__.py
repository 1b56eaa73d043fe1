"""Lightning modules and callbacks, which wire the other parts together."""
