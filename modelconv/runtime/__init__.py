"""All that needs torch: tensors, building and running a module, examples, comparing, exporting."""
