"""From checked syntax to the typed tree."""
