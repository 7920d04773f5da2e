"""NNCF graphs of every back end."""
