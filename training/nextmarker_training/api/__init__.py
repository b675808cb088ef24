"""The implementation of the public API, which `nextmarker_training` exports."""
