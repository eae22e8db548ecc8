"""The text of a Stan program, read into statements and expressions."""
