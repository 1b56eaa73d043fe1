"""Data modules, datasets and samplers: from a user's files to batches."""
