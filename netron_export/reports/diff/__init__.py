"""How two models differ: `skeleton`, then `match`, then `changes`."""
