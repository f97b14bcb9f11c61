"""A fake server and a scripted model, for testing plug-ins."""
