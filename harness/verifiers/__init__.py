"""All that turns a receipt into a record. It is pure, and `versions.py` lists how its versions differ."""
