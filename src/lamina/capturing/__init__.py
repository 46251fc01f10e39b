"""`lamina.capture`: the layers of any `nn.Module`, read through hooks, with no study."""
