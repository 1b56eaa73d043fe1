"""A generated town, for trying the package with no download."""
