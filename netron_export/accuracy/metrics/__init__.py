"""Says how close two sets of arrays are: the SQNR, the other metrics, and how sure each figure is."""
