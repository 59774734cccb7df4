"""What the command and Python both call."""
