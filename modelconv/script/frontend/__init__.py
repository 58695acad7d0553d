"""From an archive's text to the typed tree: parse, check against the allow-list, and type."""
