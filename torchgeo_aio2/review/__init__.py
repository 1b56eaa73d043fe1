"""The review files, the verdicts in them, and the repaired map. No torch."""
