"""What the old releases and today's accept: schemas, overloads and the allow-list."""
