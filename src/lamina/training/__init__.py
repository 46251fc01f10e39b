"""One training loop, and the objectives, weightings and augmentations that it can use."""
