"""One module for each source, named as in `controller.sources`. See docs/adding-a-source.md."""
