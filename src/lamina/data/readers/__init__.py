"""One file for each kind of source. Each gives `lamina.data.source.SourceRows`."""
