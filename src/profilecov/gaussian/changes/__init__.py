"""New covariances from old ones: selecting, renaming, propagating and adding."""
