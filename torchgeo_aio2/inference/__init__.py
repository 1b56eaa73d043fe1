"""Prediction and export: from a Predictor and sources to rasters and polygons. No Trainer."""
