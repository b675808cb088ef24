"""How a model and its rules do on patients it has not seen."""
