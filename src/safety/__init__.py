"""What an agent may do, and how much it may spend."""
