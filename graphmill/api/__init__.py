"""The functions behind the public names, which `graphmill/__init__.py` lists."""
