"""Compiled and black-box likelihoods, and their covariances, yields and many fits."""
