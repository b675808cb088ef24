"""Estimation of the joint model from arrays. The entry point is `fit.fit_joint_model`."""
