"""Cross-consistency training (Ouali et al., CVPR 2020)."""
