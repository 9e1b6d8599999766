"""pytest: the plugins of the main process, and the session that each worker hosts."""
