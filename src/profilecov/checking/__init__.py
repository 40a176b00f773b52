"""MIGRAD as the independent judge, its verdict, and the main job."""
