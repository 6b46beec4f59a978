"""The pages and figures that show faces."""
