"""A user's vector layer: reading it as labels, and copying it untouched."""
