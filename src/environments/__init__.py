"""What an agent acts on."""
