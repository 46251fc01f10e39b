"""One thin entry point for each rule: read the spec, call the packages below, write the outputs."""
