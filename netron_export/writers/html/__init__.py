"""One HTML file with the installed Netron, a graph and its summary. ``static/`` has its scripts and styles."""
