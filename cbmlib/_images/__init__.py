"""Decode an image of any format to 8-bit RGB."""
