"""From the steps' rows to tables, figures and one HTML page."""
