"""The `retentia` command."""
