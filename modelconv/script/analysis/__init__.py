"""What the code shows about its values: dtypes, ranks, strides, sharing and effects."""
