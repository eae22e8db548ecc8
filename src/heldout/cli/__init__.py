"""The heldout command: argument parsing and exit codes."""
