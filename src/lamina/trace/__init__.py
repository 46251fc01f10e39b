"""`lamina trace`: what each layer of a model predicts for one text."""
