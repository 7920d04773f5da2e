"""Puts each node into a group: by module, by repeated block, by QDQ cluster or by partition."""
