"""A Predictor and sources to rasters and polygons. No Trainer."""
