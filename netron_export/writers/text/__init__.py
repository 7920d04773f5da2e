"""Trees for the terminal."""
