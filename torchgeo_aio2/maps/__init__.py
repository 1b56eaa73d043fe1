"""Map files: reading, repairing and writing them, free of torch."""
