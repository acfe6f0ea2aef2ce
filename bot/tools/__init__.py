"""The built-in tools, each in a file or folder of its name. `builtins.py` lists them."""
