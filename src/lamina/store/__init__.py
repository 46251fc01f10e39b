"""Where results live: folders, manifests, atomic writes, locks and journals. Imports no torch."""
