"""The built-in stages. `a.b` in a spec names the function `b` in the module `a/b.py`."""
