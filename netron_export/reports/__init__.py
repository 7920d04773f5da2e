"""Reports: facts about a graph, or about two."""
