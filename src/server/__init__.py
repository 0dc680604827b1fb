"""`safla serve`: the HTTP door to `service/`, and the pages that a reviewer works in."""
