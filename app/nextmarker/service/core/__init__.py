"""Infrastructure of the use cases: context, principal, unit of work and model registry."""
