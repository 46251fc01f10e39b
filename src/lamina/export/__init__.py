"""One run as a model to use elsewhere: choosing it, saving it, and predicting with it."""
