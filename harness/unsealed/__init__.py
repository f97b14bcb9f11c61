"""What a run keeps in logs/ for its owner, and never seals or publishes."""
