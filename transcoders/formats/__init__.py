"""One reader for each format. `read(folder)` gives its layers, or `None` for another format."""
