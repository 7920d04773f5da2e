"""Ways to put a graph in front of a person: a browser, a notebook cell, another viewer."""
