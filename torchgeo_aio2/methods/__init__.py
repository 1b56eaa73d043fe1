"""Tensors in, tensors out: the methods, free of Lightning and of geo libraries."""
