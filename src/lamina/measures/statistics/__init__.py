"""What formulas read, and the running sums that build it from chunks of rows."""
