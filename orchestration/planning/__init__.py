"""From a spec to keyed steps, and what the store already has of them."""
