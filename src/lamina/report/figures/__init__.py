"""One file for each question that a figure answers. Each gives `Chart`s, and is listed in `lamina.report.page`."""
