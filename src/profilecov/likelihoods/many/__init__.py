"""Many fits of one workspace, and their table."""
