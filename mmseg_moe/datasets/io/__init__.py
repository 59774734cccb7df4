"""Reading image, mask and zip files."""
