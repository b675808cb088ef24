"""What all model kinds share: value types, markers, units, features and the model card."""
