"""The compiled likelihood of a source, and the face that users see of it."""
