"""What one model holds."""
