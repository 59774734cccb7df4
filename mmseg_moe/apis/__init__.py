"""What the commands do, as Python functions that take the same options and return results."""
