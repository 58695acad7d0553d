"""One writer for each format that can be written without torch."""
