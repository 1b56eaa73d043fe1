"""Files to pixels and features: rasters, mosaics, vectors, masks and their legend. No torch."""
