"""From a model to a map: tiled inference, objects, rasters and the report."""
