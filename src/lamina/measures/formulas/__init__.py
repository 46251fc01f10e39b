"""The measures themselves, one function each. `lamina.registry` gives them their names."""
