"""Reading and writing tables, and what their columns mean."""
