"""What the typed tree means. All that must run the code without printing it is a client."""
