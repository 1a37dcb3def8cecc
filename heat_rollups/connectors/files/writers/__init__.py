"""The formats that `write` has to build itself."""
