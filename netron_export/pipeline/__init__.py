"""The ways from a source to a file and to a report, which the functions and the command share."""
