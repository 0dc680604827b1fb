"""The routes. Each turns a request into one call to the service."""
