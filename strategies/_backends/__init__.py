"""One adapter for each framework. Each module holds a `BACKEND`, and is imported when needed."""
