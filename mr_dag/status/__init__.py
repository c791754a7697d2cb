"""One status model, drawn for the terminal, the notebook and the web."""
