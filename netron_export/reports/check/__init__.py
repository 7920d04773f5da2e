"""Whether a model keeps some rules: `rules` reads them, `judge` applies them, `report` tells."""
