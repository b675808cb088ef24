"""The linear mixed model: conditioning on results, and outlier detection."""
