"""The graph model that readers fill, passes reshape and writers print. Standard library only."""
