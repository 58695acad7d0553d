"""The folder that `modelconv run` puts on PYTHONPATH, so that child processes are mended too."""
