"""Named fixtures, the backends that bring them to life, and the embedded runtime."""
