"""Has the workers' server ready before the first case, so that a framework's import is paid once.

Left alone, a server starts with the first worker case, and imports the framework a second time.

    script        under `python file.py`, forks the server from this process, after its imports
    side_effects  proves that such a fork inherits nothing from the user's code
    collection    under pytest, starts the server just before the test file is imported

Both are only guesses at what will be needed. `launch.server_for` replaces such a server if a new
one would differ from it.
"""
