"""Parameter estimation for prognosis models."""
