"""Downloading public data sets, and putting them in the layouts that the configs expect."""
