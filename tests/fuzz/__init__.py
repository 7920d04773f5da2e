"""`make fuzz`. Each reader has a module with `SUFFIX`, `write_seeds`, `mutate` and `as_file`."""
