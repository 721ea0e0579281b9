"""One module per use case, such as train, tune or predict. A workflow only sequences the steps of lower packages."""
