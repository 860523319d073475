"""Template matching with DINOv2 patch descriptors, which needs no training."""
