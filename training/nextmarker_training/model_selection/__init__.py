"""Cross-validation folds, hyperparameter tuning and shared estimators."""
