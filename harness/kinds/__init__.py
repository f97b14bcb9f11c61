"""The built-in episode kinds. Each folder has its study keys, collects its evidence and presents its results."""
