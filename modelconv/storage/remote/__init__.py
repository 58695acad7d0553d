"""Places behind a URL. Only this package and `urls.parse` call fsspec, and none imports it early.

The back ends use the few calls of fsspec that take a path literally and hide no error. Its `walk`,
`exists`, `isdir` and `isfile` take any failure for absence, and its `mv`, `put`, `get` and `rm`
take a path for a pattern.
"""
