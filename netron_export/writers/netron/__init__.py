"""The file for stock Netron."""
