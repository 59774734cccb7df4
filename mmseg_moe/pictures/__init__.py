"""Pictures and label maps."""
