"""Titles, colours, totals and tables: what writers and reports both say, said once."""
