"""Chat and embedding models: what they are asked, and how their replies are read."""
