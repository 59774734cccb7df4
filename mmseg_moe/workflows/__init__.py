"""What the commands do, where that takes several of the other folders."""
