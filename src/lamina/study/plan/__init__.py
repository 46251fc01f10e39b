"""The plan: every step that a study needs, with its id. One file plans each stage."""
