"""From a folder of labelled images, and a machine, to an ordinary config."""
