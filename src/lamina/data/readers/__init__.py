"""One file for each format. `files` chooses among them."""
