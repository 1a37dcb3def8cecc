"""Plain Python that lands readings and builds steps."""
