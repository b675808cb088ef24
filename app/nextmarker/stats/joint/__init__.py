"""The backward joint model: competing-risk states, and marker trajectories conditional on the state."""
