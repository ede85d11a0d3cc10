"""The stage API, and how stages are found and their signatures read."""
